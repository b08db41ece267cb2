"""See dlpack.py."""

ctypedef int (*Export)(object, TensorFields *) except -1
ctypedef int (*AskStream)(int32_t, int32_t, size_t *) except -1


cpdef size_t current_work_stream(size_t function, int device_type, int device_id) except? 0:
    cdef size_t stream = 0
    (<AskStream>function)(device_type, device_id, &stream)
    return stream


cdef class DLTensor:
    cdef int ask(self, size_t function, array) except -1:
        cdef TensorFields fields
        (<Export>function)(array, &fields)
        self.read(<size_t>&fields)
        return 0

    cdef void read(self, size_t address) noexcept:
        cdef TensorFields *fields = <TensorFields *>address
        self.address = fields.data + fields.byte_offset
        self.device_type, self.device_id = fields.device_type, fields.device_id
        self.ndim, self.dtype, self.has_strides = fields.ndim, fields.dtype, fields.strides != NULL
        self._shape, self._strides = fields.shape, fields.strides

    cdef int64_t length(self, Py_ssize_t axis) noexcept:
        return self._shape[axis]

    cdef int64_t stride(self, Py_ssize_t axis) noexcept:
        return self._strides[axis]
