cimport cython

from saferes.native.slices cimport slice_range

cdef object _WHOLE

@cython.locals(
    parts=tuple, axis=Py_ssize_t, length=cython.longlong, offset=cython.longlong,
    stride=cython.longlong, start=Py_ssize_t, count=Py_ssize_t, step=Py_ssize_t,
)
cpdef tuple select(index, tuple shape, tuple strides, owner)

@cython.locals(gap=Py_ssize_t, after=Py_ssize_t, missing=Py_ssize_t, at=Py_ssize_t)
cdef tuple _for_every_axis(tuple parts, Py_ssize_t axes, owner, index)

cdef Py_ssize_t _position(part, long long length) except -1
