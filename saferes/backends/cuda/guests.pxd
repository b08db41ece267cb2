cimport cython

from saferes.backends.cuda.queue cimport CudaCalls, CudaQueue
from saferes.native.zeroed cimport Zeroed


@cython.final
cdef class GuestStreams(Zeroed):
    cdef public CudaCalls calls
    cdef dict _own, _guests

    @cython.locals(queue=CudaQueue)
    cpdef CudaQueue queue_for(self, size_t handle)

    cdef unsigned long long _identity(self, size_t handle) except? 0
    cdef CudaQueue _receive(self, size_t handle)
