cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING


cpdef Py_ssize_t row_length(value, dtype) noexcept


@cython.final
cdef class Scratch:
    cdef bytearray _data
    cdef readonly Py_ssize_t size
    cdef Py_ssize_t _zeroed

    cdef int expect(self, Py_ssize_t size) except -1
    cpdef int extend(self, Py_ssize_t size) except -1
    cpdef int set_integer(self, Py_ssize_t at, Py_ssize_t size, number) except -1
    cdef int set_small(self, Py_ssize_t at, Py_ssize_t size, long long number) except -1
    cdef int set_real(self, Py_ssize_t at, Py_ssize_t size, double number) except -1
    cpdef int set_bytes(self, Py_ssize_t at, bytes data) except -1
    cdef int set_array(self, Py_ssize_t at, Py_ssize_t nbytes, array) except -1
    cpdef bytes bytes_from(self, Py_ssize_t at, Py_ssize_t nbytes)

    cdef inline char *_room(self, Py_ssize_t at, Py_ssize_t nbytes) except NULL:
        if at < 0 or nbytes < 0 or at > self.size - nbytes:
            raise IndexError
        return PyByteArray_AS_STRING(self._data) + at


@cython.final
cdef class Cells:
    cdef Py_buffer _view

    cdef char *_part(self, Py_ssize_t at, Py_ssize_t size) except NULL
    cpdef integer(self, Py_ssize_t at, Py_ssize_t size, bint is_signed)
    cpdef long long word(self, Py_ssize_t at) except? -1
    cdef double real(self, Py_ssize_t at, Py_ssize_t size) except? -1
