cimport cython

from saferes.backends.steps cimport Copy, HostCopy, Span
from saferes.native.raw_memory cimport address_of
from saferes.runtime.host.arrays cimport array_for, element_bytes
from saferes.runtime.memory cimport transfer
from saferes.runtime.memory.allocation cimport Allocation
from saferes.runtime.memory.fills cimport fill_steps
from saferes.runtime.memory.region cimport Region
from saferes.runtime.ordering.operation cimport Operation
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.resources.base cimport require_in
from saferes.runtime.resources.event cimport new_event, points_of
from saferes.runtime.resources.stream cimport progress_of

cdef object HostBuffer, _new_array

cpdef upload(Region region, host, stream, after, bint wait)
cpdef download(Region region, out, stream, after, bint wait)

@cython.locals(pinned=Region)
cpdef copy_pinned(Region region, host, bint upwards, Progress stream, list after, bint wait)

@cython.locals(spare=Region)
cpdef copy(Region region, Region source, stream, after)

@cython.locals(total=cython.longlong, source=size_t, operation=Operation, spare=Region)
cpdef write_parts(Region region, list parts, Progress stream, list after)

@cython.locals(distance=cython.longlong)
cdef bint _overlap(Span first, Span second) except -1

cpdef fill(Region region, value, stream, after)
cpdef fill_with(Region region, bytes element, Progress stream, list after)
cdef _require_writable(Region region)
