cimport cython

from saferes.runtime.memory cimport transfer
from saferes.runtime.memory.region cimport Region, new_view
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.resources.moves cimport new_moves

cdef long long _MAX_PACKED_BYTES

@cython.locals(part=Region)
cpdef write_array(Region region, array, Progress stream, list after)

cpdef read_array(Region region, array, Progress stream, list after)

@cython.locals(part=Region)
cdef _read_packed(Region region, array, Progress stream, list after)

cdef list _in_parts(Region region, array)
