cimport cython

from saferes.backends.steps cimport Copy
from saferes.runtime.memory.allocation cimport Allocation
from saferes.runtime.memory.fills cimport fill_steps
from saferes.runtime.memory.region cimport Region, new_view
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.memory.strided_copy cimport add_strided_copy
from saferes.runtime.ordering.operation cimport Operation
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.resources.base cimport new_handle

@cython.locals(spare=Allocation)
cpdef tuple new_spare(SessionState state, nbytes, Progress stream)


@cython.final
cdef class Moves(Operation):
    cdef public Progress stream
    cdef object _keeper

    cpdef Region spare_like(self, Region region)
    cdef Region _spare(self, SessionState state, nbytes)
    cpdef copy(self, Region target, Region source)
    cdef _copy_at_once(self, Region target, Region source)

    @cython.locals(done=cython.longlong)
    cpdef fill(self, Region target, bytes element)


@cython.locals(moves=Moves)
cpdef Moves new_moves(Progress stream, Region source, Region target)

cdef bint _needs_spare(Region target, Region source) except -1
cdef bint _overlap(Region target, Region source) except -1
cdef tuple _addresses(Region region)
cdef tuple _on_common_axes(Region target, Region source)
