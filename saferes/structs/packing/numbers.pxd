cimport cython

from saferes.native.scratch cimport row_length
from saferes.structs.packing.claims cimport PointerClaim
from saferes.structs.packing.plan cimport Codec, Plan
from saferes.structs.packing.reading cimport BlockReading

cdef object _ndarray, _number_of


@cython.final
cdef class IntegerCodec(Codec):
    cdef public object dtype
    cdef Py_ssize_t _size
    cdef object _low, _high
    cdef bint _is_signed, _is_bool


@cython.final
cdef class EnumCodec(Codec):
    cdef IntegerCodec _integer
    cdef bint _takes_any
    cdef object _enum, _kind
    cdef dict _members

    cdef _member(self, number)


cdef class RealCodec(Codec):
    cdef object _dtype
    cdef Py_ssize_t _size
    cdef double _largest

    @cython.locals(number=double)
    cpdef Py_ssize_t put(self, Plan plan, Py_ssize_t at, value) except -1


@cython.final
cdef class NumPyCodec(Codec):
    cdef object _dtype


@cython.final
cdef class VectorCodec(Codec):
    cdef object _kind
    cdef Codec _lane
    cdef Py_ssize_t _lanes, _step


@cython.final
cdef class InlineArrayCodec(Codec):
    cdef public object kind
    cdef object _dtype
    cdef Codec _lane
    cdef Py_ssize_t _item_size, _count

    cdef bint _is_flat(self, items) except -1
