cimport cython

from saferes.backends.opencl.blocks cimport CpuBlocks
from saferes.backends.owned cimport Owned
from saferes.backends.steps cimport Launch, Memory, Queue, Span
from saferes.native.driver_function cimport DriverFunction
from saferes.native.raw_memory cimport Words
from saferes.native.zeroed cimport Zeroed

cdef size_t _SVM_POINTERS, _BYTES, _ADDRESS, _BUFFER, _LOCAL
cdef DriverFunction _set_argument, _set_address, _set_info, _enqueue


@cython.final
cdef class KernelObjects(Zeroed):
    cdef public object api
    cdef tuple _source
    cdef dict _objects

    @cython.locals(owned=Owned)
    cpdef size_t get(self, tuple oddities) except 0


cdef class OpenCLLaunch(Launch):
    cdef KernelObjects _kernels
    cdef object _memories
    cdef CpuBlocks _blocks
    cdef Words _sizes, _forms, _usual_forms, _lengths, _buffer
    cdef list _places

    cpdef size_t set_arguments(self) except 0
    cdef size_t _buffer_object(self, Py_ssize_t index) except? 0

    @cython.locals(memory=Memory, index=Py_ssize_t)
    cdef _declare_reached(self, size_t kernel)

    @cython.locals(local=size_t, first=size_t)
    cpdef run(self, Queue queue)

    cdef size_t _set_sizes(self, size_t at, size_t x, size_t y, size_t z) except 0
