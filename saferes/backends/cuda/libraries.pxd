cimport cython

from saferes.backends.cuda.arrays cimport take_capsule
from saferes.backends.cuda.frameworks cimport CuPy, Framework, Torch
from saferes.backends.cuda.guests cimport GuestStreams
from saferes.backends.foreign cimport ForeignArray, Libraries
from saferes.backends.steps cimport Queue

cdef dict _modules


cdef class CudaLibraries(Libraries):
    cdef public GuestStreams streams
    cdef public Torch torch
    cdef public CuPy cupy
    cdef int _ordinal
    cdef list _present
    cdef bint _awaits_torch, _awaits_cupy

    cpdef list frameworks(self)

    @cython.locals(framework=Framework, array_type=object)
    cpdef bint read(self, value, ForeignArray array) except -1

    @cython.locals(framework=Framework, handle=size_t)
    cpdef Queue capturing(self)
