cimport cython

from saferes.native.signals cimport answer_signals
from saferes.native.tables cimport Column
from saferes.structs.packing.claims cimport PointerClaim
from saferes.structs.packing.plan cimport Codec, Plan, Pointee
from saferes.structs.packing.reading cimport BlockReading

cdef Py_ssize_t NULL_POINTER, OUTSIDE, _MAX_REMEMBERED


cdef class PointerCodec(Codec):
    cdef public object forms
    cdef public bint counts_bytes
    cdef bint _optional, _is_tagged, _has_choice
    cdef Pointee _usual
    cdef object _lender
    cdef dict _by_type
    cdef tuple _last

    @cython.locals(entry=Py_ssize_t)
    cpdef Py_ssize_t put(self, Plan plan, Py_ssize_t at, value) except -1

    @cython.locals(pointee=Pointee)
    @cython.final
    cdef Py_ssize_t _meet(self, Plan plan, value) except -1

    @cython.final
    cdef _link(self, Plan plan, Py_ssize_t at, Py_ssize_t entry)

    cdef meet_all(self, Plan plan, tuple items, Column entries)

    @cython.locals(index=Py_ssize_t, entry=Py_ssize_t)
    cdef link_all(self, Plan plan, Py_ssize_t at, Column entries)

    @cython.locals(pointee=Pointee)
    cpdef Py_ssize_t length_of(self, Plan plan, Py_ssize_t entry) except -1

    @cython.locals(offset=Py_ssize_t, pointee=Pointee)
    cpdef get(self, BlockReading reading, Py_ssize_t at, PointerClaim claim)

    @cython.locals(is_inside=bint)
    cpdef Pointee pointee_at(self, BlockReading reading, Py_ssize_t at, Py_ssize_t offset, PointerClaim claim)

    cpdef lent_at(self, BlockReading reading, Py_ssize_t at, PointerClaim claim)
    cpdef Py_ssize_t count_at(
        self, BlockReading reading, Py_ssize_t offset, Pointee pointee, PointerClaim claim
    ) except -1
