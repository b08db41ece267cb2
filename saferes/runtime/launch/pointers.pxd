cimport cython

from saferes.backends.foreign cimport ForeignArray
from saferes.backends.steps cimport Memory
from saferes.runtime.launch.arguments cimport Argument
from saferes.runtime.launch.call cimport KernelCall
from saferes.runtime.memory.region cimport Region
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.resources.base cimport record_of, require_in

cdef Memory NOWHERE
cdef object Buffer, DeviceStruct, Strided


cdef class PointerArgument(Argument):
    cdef bint _writes, _takes_rows
    cdef size_t _alignment

    @cython.locals(region=Region)
    cpdef bind(self, value, KernelCall call)

    @cython.locals(width=Py_ssize_t, nbytes=cython.longlong, home=Progress)
    @cython.final
    cdef _bind_buffer(self, Region region, bint takes_strides, KernelCall call)

    @cython.final
    cdef _require_fit(self, Py_ssize_t width, shape, size_t address, bint read_only)

    @cython.locals(array=ForeignArray, is_strided=bint, width=Py_ssize_t, address=size_t)
    cdef _bind_foreign(self, given, KernelCall call)

    @cython.locals(state=SessionState)
    cdef _follow(self, value, ForeignArray array, KernelCall call)


@cython.final
cdef class LocalArgument(Argument):
    pass
