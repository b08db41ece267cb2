cimport cython

from saferes.backends.steps cimport Copy, HostCopy
from saferes.native.raw_memory cimport address_of
from saferes.runtime.memory.region cimport Region
from saferes.runtime.ordering.operation cimport Operation
from saferes.runtime.ordering.progress cimport Progress

@cython.locals(total=cython.longlong, source=size_t, operation=Operation, spare=Region)
cpdef write_parts(Region region, list parts, Progress stream, list after)
