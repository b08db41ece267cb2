cimport cython

from saferes.backends.foreign cimport ForeignArray
from saferes.native.dlpack cimport DLTensor

cdef int _CUDA
cdef dict _dtypes

@cython.locals(tensor=DLTensor, axis=Py_ssize_t, itemsize=cython.longlong, stride=cython.longlong)
cpdef take_tensor(ForeignArray array, int ordinal)

cpdef take_capsule(ForeignArray array, value, stream, int ordinal)
