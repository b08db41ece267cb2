cimport cython

from saferes.runtime.host.arrays cimport array_for, element_bytes
from saferes.runtime.memory.region cimport Region
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.resources.base cimport require_in
from saferes.runtime.resources.event cimport new_event, points_of
from saferes.runtime.resources.host_moves cimport read_array, write_array
from saferes.runtime.resources.moves cimport new_moves
from saferes.runtime.resources.stream cimport progress_of

cdef object HostBuffer, _new_array

cpdef upload(Region region, host, stream, after, bint wait)
cpdef download(Region region, out, stream, after, bint wait)

@cython.locals(pinned=Region, packed=Region)
cpdef copy_pinned(Region region, host, bint upwards, Progress stream, list after, bint wait)

cpdef copy(Region region, Region source, stream, after)
cpdef fill(Region region, value, stream, after)
cpdef fill_with(Region region, bytes element, Progress stream, list after)
cdef _require_writable(Region region)
