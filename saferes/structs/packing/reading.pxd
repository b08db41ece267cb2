cimport cython

from saferes.native.scratch cimport Cells
from saferes.native.tables cimport Column
from saferes.native.zeroed cimport Zeroed

cdef Py_ssize_t NULL_POINTER, OUTSIDE, _FAR


cdef class BlockReading(Zeroed):
    cdef public object block, data, at_work
    cdef public list blanks
    cdef public Column blank_offsets
    cdef public Cells cells
    cdef public Py_ssize_t end
    cdef Py_ssize_t _base
    cdef public bint has_lent
    cdef bint _has_real_pointers
    cdef dict _made, _measurers

    cpdef need(self, Py_ssize_t offset, Py_ssize_t nbytes)

    @cython.locals(word=Py_ssize_t, offset=Py_ssize_t)
    cpdef Py_ssize_t target_of(self, Py_ssize_t slot) except? -3

    cpdef dict made(self, pointee)
    cpdef Py_ssize_t measure(self, pointee, Py_ssize_t offset, length) except -1
