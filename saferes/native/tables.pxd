cimport cython
from libc.stdint cimport uint32_t


@cython.final
cdef class Column:
    cdef long long *_numbers
    cdef Py_ssize_t _room, _views
    cdef readonly Py_ssize_t count

    cpdef int append(self, long long number) except -1
    cdef long long pop(self) except? -1
    cpdef long long get(self, Py_ssize_t index) except? -1
    cdef int set(self, Py_ssize_t index, long long number) except -1


@cython.final
cdef class IdentityTable:
    cdef readonly list firsts, seconds
    cdef uint32_t *_slots
    cdef size_t _mask

    cdef int _grow(self) except -1
    cdef size_t _slot_for(self, void *first, void *second) noexcept
    cdef Py_ssize_t number(self, first, second) except -1
