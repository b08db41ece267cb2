cimport cython

from saferes.native.holder cimport Holder
from saferes.runtime.host.elements cimport shape_of
from saferes.runtime.host.indexing cimport select
from saferes.runtime.memory.region cimport Region
from saferes.runtime.resources.device_data cimport view_of

@cython.locals(region=Region)
cdef _part_of(Holder buffer, index)
