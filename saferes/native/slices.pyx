"""See slices.py."""

from cpython.slice cimport PySlice_GetIndicesEx


cpdef (Py_ssize_t, Py_ssize_t, Py_ssize_t) slice_range(slice part, Py_ssize_t length) except *:
    cdef Py_ssize_t start, stop, step, count
    PySlice_GetIndicesEx(part, length, &start, &stop, &step, &count)
    return start, count, step
