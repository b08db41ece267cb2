cimport cython

from saferes.backends.cuda.arrays cimport take_capsule, take_tensor
from saferes.backends.cuda.guests cimport GuestStreams
from saferes.backends.cuda.queue cimport CudaQueue
from saferes.backends.foreign cimport ForeignArray, Library
from saferes.backends.steps cimport Queue
from saferes.native.dlpack cimport current_work_stream

cdef int _CUDA


cdef class Framework(Library):
    cdef public object module, array_type
    cdef public int ordinal
    cdef GuestStreams _streams
    cdef object _current

    cpdef size_t current_handle(self) except? 0
    cpdef read(self, value, ForeignArray array)


cdef class Torch(Framework):
    cdef size_t _describer, _ask_stream
    cdef object _last_stream

    @cython.locals(queue=CudaQueue)
    cpdef Queue current_queue(self)

    @cython.locals(is_complex=bint, may_be_part=bint)
    cpdef read(self, value, ForeignArray array)


cdef class CuPy(Framework):
    cdef object _null

    @cython.locals(device=int)
    cpdef read(self, value, ForeignArray array)
