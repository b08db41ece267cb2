cimport cython

from saferes.backends.steps cimport Memory
from saferes.runtime.launch.arguments cimport Argument
from saferes.runtime.launch.call cimport KernelCall
from saferes.runtime.memory.region cimport Region
from saferes.runtime.resources.base cimport record_of, require_in

cdef Memory NOWHERE
cdef object Buffer, DeviceStruct


cdef class PointerArgument(Argument):
    cdef bint _writes
    cdef size_t _alignment

    @cython.locals(region=Region, writes=bint)
    cpdef bind(self, value, KernelCall call)

    cdef _require_buffer(self, Region region)


@cython.final
cdef class LocalArgument(Argument):
    pass
