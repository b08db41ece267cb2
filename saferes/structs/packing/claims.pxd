cimport cython

from saferes.native.zeroed cimport Zeroed
from saferes.structs.packing.reading cimport BlockReading

cdef Py_ssize_t NULL_POINTER, OUTSIDE
cdef object Formula


@cython.final
cdef class CountingField(Zeroed):
    cdef public object name
    cdef public Py_ssize_t offset, size
    cdef public bint by_row, is_signed

    @cython.locals(at=Py_ssize_t)
    cpdef read(self, BlockReading reading, Py_ssize_t owner, Py_ssize_t row)


@cython.final
cdef class Measures(Zeroed):
    cdef public tuple levels
    cdef public dict fields
    cdef public CountingField tag


@cython.final
cdef class PointerClaim(Zeroed):
    cdef Measures _measures
    cdef Py_ssize_t _owner, _depth, _row

    cpdef length(self, BlockReading reading)
    cpdef tag(self, BlockReading reading)
    cpdef bint goes_deeper(self) except -1

    @cython.locals(claim=PointerClaim)
    cpdef PointerClaim of_row(self, Py_ssize_t row, Py_ssize_t deeper)


@cython.locals(claim=PointerClaim)
cpdef PointerClaim new_claim(Measures measures, Py_ssize_t owner)

@cython.locals(field=CountingField)
cpdef _field_of(PointerClaim claim, BlockReading reading, name)
