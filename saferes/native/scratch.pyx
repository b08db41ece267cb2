"""See scratch.py."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from cpython.object cimport PyObject
from libc.string cimport memcpy, memset

cdef extern from "Python.h":
    int PyFloat_Pack2(double, char *, int little_endian) except -1
    int PyFloat_Pack4(double, char *, int little_endian) except -1
    double PyFloat_Unpack2(const char *, int little_endian) except? -1

# How every NumPy array begins, in every release. Its headers are not needed for this.
ctypedef struct ArrayFields:
    PyObject head
    char *data
    int axes
    Py_ssize_t *shape
    Py_ssize_t *strides
    PyObject *base
    PyObject *dtype
    int flags

cdef int _C_CONTIGUOUS = 1


cpdef Py_ssize_t row_length(value, dtype) noexcept:
    cdef ArrayFields *array = <ArrayFields *>value
    if array.dtype == <PyObject *>dtype and array.axes == 1 and array.flags & _C_CONTIGUOUS:
        return array.shape[0]
    return -1


cdef class Scratch:
    def __cinit__(self):
        self._data = bytearray()

    cdef int expect(self, Py_ssize_t size) except -1:
        if size > len(self._data):
            PyByteArray_Resize(self._data, size)
        return 0

    cpdef int extend(self, Py_ssize_t size) except -1:
        cdef Py_ssize_t end
        if size > self._zeroed:  # A page ahead, since most steps are of a few bytes.
            if size > len(self._data):
                self.expect(max(size, 2 * len(self._data), 64))
            end = min(size + 4096, len(self._data))
            memset(PyByteArray_AS_STRING(self._data) + self._zeroed, 0, end - self._zeroed)
            self._zeroed = end
        self.size = max(size, self.size)
        return 0

    cpdef int set_integer(self, Py_ssize_t at, Py_ssize_t size, number) except -1:
        return self.set_small(at, size, <long long>PyLong_AsUnsignedLongLongMask(number))

    cdef int set_small(self, Py_ssize_t at, Py_ssize_t size, long long number) except -1:
        if size == 4:  # With a constant size, this is one instruction.
            memcpy(self._room(at, 4), &number, 4)
        else:
            memcpy(self._room(at, size), &number, size)
        return 0

    cdef int set_real(self, Py_ssize_t at, Py_ssize_t size, double number) except -1:
        if size == 8:
            memcpy(self._room(at, 8), &number, 8)
        elif size == 4:
            PyFloat_Pack4(number, self._room(at, 4), 1)
        else:
            PyFloat_Pack2(number, self._room(at, 2), 1)
        return 0

    cpdef int set_bytes(self, Py_ssize_t at, bytes data) except -1:
        memcpy(self._room(at, len(data)), PyBytes_AS_STRING(data), len(data))
        return 0

    cdef int set_array(self, Py_ssize_t at, Py_ssize_t nbytes, array) except -1:
        cdef ArrayFields *fields = <ArrayFields *>array
        is_row = fields.axes == 1 and fields.flags & _C_CONTIGUOUS
        # The stride of an axis of one element may be anything.
        if not (is_row and fields.shape[0] > 1 and fields.shape[0] * fields.strides[0] == nbytes):
            if not is_row or array.nbytes != nbytes:
                raise ValueError("an array changed its size while it was being copied")
        memcpy(self._room(at, nbytes), fields.data, nbytes)
        return 0

    cpdef bytes bytes_from(self, Py_ssize_t at, Py_ssize_t nbytes):
        return PyBytes_FromStringAndSize(self._room(at, nbytes), nbytes)

    def finish(self):
        data, size = self._data, self.size
        self._data, self.size, self._zeroed = bytearray(), 0, 0
        PyByteArray_Resize(data, size)
        return data


cdef class Cells:
    def __cinit__(self, data):
        PyObject_GetBuffer(data, &self._view, PyBUF_SIMPLE)

    def __dealloc__(self):
        PyBuffer_Release(&self._view)

    cdef char *_part(self, Py_ssize_t at, Py_ssize_t size) except NULL:
        if at < 0 or at > self._view.len - size:
            raise IndexError(at)
        return <char *>self._view.buf + at

    @cython.overflowcheck(False)
    cpdef integer(self, Py_ssize_t at, Py_ssize_t size, bint is_signed):
        cdef unsigned long long word = 0
        cdef int spare = 64 - 8 * size
        memcpy(&word, self._part(at, size), size)
        if is_signed:
            return <long long>(word << spare) >> spare
        return word

    cpdef long long word(self, Py_ssize_t at) except? -1:
        cdef long long word
        memcpy(&word, self._part(at, 8), 8)
        return word

    cdef double real(self, Py_ssize_t at, Py_ssize_t size) except? -1:
        cdef double wide
        cdef float narrow
        if size == 8:
            memcpy(&wide, self._part(at, 8), 8)
            return wide
        if size == 4:
            memcpy(&narrow, self._part(at, 4), 4)
            return narrow
        return PyFloat_Unpack2(self._part(at, 2), 1)
