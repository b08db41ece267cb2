cimport cython

from saferes.lifetime.record cimport Record
from saferes.native.zeroed cimport Zeroed
from saferes.runtime.memory.allocator cimport Block
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.ordering.progress cimport Progress


@cython.final
cdef class SlabStack(Zeroed):
    cdef public list slabs
    cdef public dict apart
    cdef public Record frame
    cdef public Progress stream
    cdef public long long index, offset, used, high
    cdef public long long unmerged
    cdef public bint in_the_way

    @cython.locals(slab=Block, total=cython.longlong)
    cpdef Py_ssize_t reserved(self) except -1

    @cython.locals(slab=Block)
    cpdef Py_ssize_t room(self) except -1

    @cython.locals(slab=Block)
    cpdef bint holds_up(self, Progress stream, bint asks_driver) except -1


@cython.final
cdef class Slabs(Zeroed):
    cdef public long long reserved, used, peak
    cdef public object capacity, limit
    cdef SessionState _state
    cdef dict _stacks
    cdef list _idle

    cpdef move(self, SlabStack stack, long long index, long long offset, long long used)

    @cython.locals(position=Py_ssize_t)
    cpdef SlabStack take(self, Progress stream, bint insists)

    @cython.locals(stack=SlabStack, position=Py_ssize_t, found=Py_ssize_t)
    cdef Py_ssize_t _first_free(self, Progress stream, bint asks_driver) except -2

    cpdef put_back(self, SlabStack stack)
