cimport cython

from saferes.backends.foreign cimport Libraries
from saferes.backends.steps cimport Queue
from saferes.lifetime.record cimport Record, Tree
from saferes.lifetime.release cimport release_dropped
from saferes.runtime.ordering.holding cimport HeldArray, HeldArrays
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.ordering.waiting cimport poll

cdef object dropped


cdef class StreamSet(Tree):
    cdef public object backend
    cdef public Libraries libraries
    cdef public HeldArrays held
    cdef public Record root
    cdef public Progress default
    cdef public bint closed
    cdef public dict streams
    cdef public set open_streams
    cdef public long long deferred_bytes
    cdef long long _serial, _max_deferred_bytes
    cdef Py_ssize_t _max_guests
    cdef list _deferred, _guests
    cdef object _due, _spin_seconds

    cpdef require_open(self)
    cpdef Progress stream_or_default(self, Progress stream)
    cpdef Progress progress_for(self, Queue queue)
    cpdef refuse_reentry(self)
    cpdef bint reached(self, Progress stream, long long tick) except -1
    cpdef bint wait(self, Progress stream, long long tick, timeout=*) except -1

    @cython.locals(stream=Progress)
    cpdef collect(self)

    @cython.locals(held=HeldArray, finished=list)
    cpdef let_go_of_arrays(self)

    cpdef bound_held_arrays(self)
    cpdef tidy(self)
