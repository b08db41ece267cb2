cpdef (Py_ssize_t, Py_ssize_t, Py_ssize_t) slice_range(slice part, Py_ssize_t length) except *
