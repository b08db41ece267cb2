cimport cython

@cython.locals(axis=Py_ssize_t, strides=list)
cpdef tuple dense_strides(tuple shape, long long itemsize)

@cython.locals(axis=Py_ssize_t, length=cython.longlong, is_dense=bint)
cpdef tuple unless_dense(tuple shape, tuple strides, long long itemsize)

@cython.locals(axis=Py_ssize_t, low=cython.longlong, high=cython.longlong, distance=cython.longlong)
cpdef tuple bounds(tuple shape, tuple strides, long long itemsize)
