cimport cython

from saferes.backends.foreign cimport ForeignArray, Library
from saferes.backends.steps cimport Launch, Queue
from saferes.lifetime.record cimport Record
from saferes.runtime.host.elements cimport is_plain
from saferes.runtime.memory.region cimport Region
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.ordering.operation cimport Operation
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.ordering.usage cimport Ordered


@cython.final
cdef class KernelCall(Operation):
    cdef public Launch launch
    cdef public Progress stream
    cdef public list variables, guarded, postponed, lent
    cdef public ForeignArray array
    cdef public bint is_placed
    cdef Library _library
    cdef Py_ssize_t _read_count, _write_count
    cdef tuple _sizes

    cdef keep_sizes(self, threads, grid, block, shared)
    cdef bint has_sizes(self, threads, grid, block, shared) except -1
    cpdef begin(self, Record kernel)
    cpdef follow_library(self, SessionState state, Library library)
    cpdef follow_queue(self, SessionState state, Queue queue)
    cpdef add_peer(self, peer)
    cpdef use(self, Ordered memory, bint writing)

    @cython.locals(region=Region)
    cpdef reach(self, list regions)

    cpdef end(self)


cdef _put(list uses, Py_ssize_t position, Ordered memory)
