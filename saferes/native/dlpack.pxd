cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

ctypedef struct TensorFields:
    size_t data
    int32_t device_type, device_id, ndim
    uint32_t dtype
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset


cpdef size_t current_work_stream(size_t function, int device_type, int device_id) except? 0


@cython.final
cdef class DLTensor:
    cdef readonly size_t address
    cdef readonly int device_type, device_id, ndim
    cdef readonly uint32_t dtype
    cdef readonly bint has_strides
    cdef int64_t *_shape
    cdef int64_t *_strides

    cdef int ask(self, size_t function, array) except -1
    cdef void read(self, size_t address) noexcept
    cdef int64_t length(self, Py_ssize_t axis) noexcept
    cdef int64_t stride(self, Py_ssize_t axis) noexcept
