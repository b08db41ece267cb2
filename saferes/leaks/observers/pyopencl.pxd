cimport cython

from saferes.leaks.observers.base cimport Observer
from saferes.lifetime cimport sites
from saferes.lifetime.record cimport Record
from saferes.lifetime.sites cimport StackMemo


@cython.final
cdef class PyopenclCalls:
    cdef Observer _observer
    cdef StackMemo _stacks
    cdef object _nanny_event, _ledgers
    cdef Record _log
    cdef tuple _passed_over

    cdef tuple _stack(self)
    @cython.locals(log=Record)
    cdef _event_log(self)
