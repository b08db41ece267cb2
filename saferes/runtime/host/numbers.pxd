cimport cython

from saferes.native.zeroed cimport Zeroed

cdef dict _is_integral
cdef object _ndarray

cpdef plain_number(value)


@cython.final
cdef class NumberType(Zeroed):
    cdef public object dtype
    cdef public bint is_real
    cdef object _pack, _low, _high
    cdef double _exact_below, _infinite_from

    @cython.locals(result=double, may_change=bint)
    cpdef double real(self, number, bint may_round) except? -1

    cpdef integer(self, number)
    cpdef bytes to_bytes(self, number)
