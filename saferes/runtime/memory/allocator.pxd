cimport cython

from saferes.backends.steps cimport Memory
from saferes.native.zeroed cimport Zeroed
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.ordering.scheduler cimport Scheduler
from saferes.runtime.ordering.usage cimport Ordered, Usage

cdef long long _SMALLEST, _COARSEST, _MAX_CACHED_BLOCKS, _UNASKED_BLOCKS


@cython.final
cdef class Block(Ordered):
    cdef public Memory memory
    cdef public object key
    cdef public long long made_at, freed_at
    cdef public bint orphaned
    cdef public set exports


@cython.final
cdef class Allocator(Zeroed):
    cdef public object limit
    cdef public bint on_host
    cdef bint _is_exact
    cdef public long long reserved, leaving
    cdef Scheduler _scheduler
    cdef object _allocate
    cdef dict _bins
    cdef set _leaving
    cdef long long _clock, _idle_bytes, _idle_count, _max_idle_bytes, _ceiling

    cpdef Py_ssize_t block_size(self, long long nbytes) except -1

    @cython.locals(blocks=list, block=Block, position=Py_ssize_t, is_many=bint)
    cpdef Block take(self, size, Progress stream, image=*)

    cdef Block _leave_cache(self, Block block)

    @cython.locals(blocks=list)
    cpdef give_back(self, Block block, bint cache=*)

    cpdef bint is_crowded(self) except -1
