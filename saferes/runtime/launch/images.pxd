cimport cython

from saferes.runtime.launch.arguments cimport Argument
from saferes.runtime.launch.call cimport KernelCall
from saferes.runtime.memory.region cimport Region
from saferes.runtime.resources.base cimport record_of, require_in

cdef object Image, ImageObject, Sampler


cdef class ImageArgument(Argument):
    cdef public Py_ssize_t axes
    cdef public bint writes
    cdef public object takes_floats
    cdef object _last_format

    @cython.locals(region=Region)
    cpdef bind(self, value, KernelCall call)


@cython.final
cdef class SamplerArgument(Argument):
    pass


@cython.locals(region=Region, writes=bint)
cpdef use_object(Argument argument, value, KernelCall call)

@cython.locals(image=Region, other=Region)
cpdef require_defined(kernel, list arguments, tuple values)
