cimport cython

from saferes.lifetime.record cimport Account, attach
from saferes.lifetime.release cimport release_dropped
from saferes.runtime.memory cimport guards
from saferes.runtime.memory.allocation cimport ScopeRecord
from saferes.runtime.memory.allocator cimport Block
from saferes.runtime.memory.region cimport Region
from saferes.runtime.memory.slabs cimport Slabs, SlabStack
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.ordering.usage cimport Usage

cdef object dropped


cdef class ArenaRecord


cdef class FrameRegion(Region):
    cdef public object recording
    cdef public ArenaRecord arena
    cdef public bint has_own_block

    @cython.locals(block=Block)
    cpdef dispose(self)

    @cython.locals(usage=Usage)
    cpdef Usage first_usage(self)


@cython.final
cdef class ArenaRecord(Account):
    cdef public SessionState state
    cdef public Slabs slabs
    cdef public dict innermost, kept
    cdef public set exporting_lines


cdef class FrameRecord(ScopeRecord):
    cdef public ArenaRecord arena
    cdef public object key, recording, stream
    cdef public FrameRecord outer, inner
    cdef public bint is_open
    cdef SlabStack _slab_stack, _outer_stack
    cdef long long _start_index, _start_offset, _start_used, _used_apart

    @cython.locals(outer=FrameRecord)
    cpdef open(self, ArenaRecord arena, key, name)

    @cython.locals(region=FrameRegion)
    cpdef Region new_region(self)

    @cython.locals(slab=Block)
    cdef bint _cut(
        self, Region region, long long step, long long margin, Progress stream
    ) except -1

    cdef _require_innermost(self)
    cdef SlabStack _choose_stack(self, Progress stream)
    cdef bint _advance(self, SlabStack stack, long long step, list spare) except -1
    cdef _leave_stack(self)
    cdef _close(self)
