cimport cython

from saferes.lifetime cimport sites
from saferes.lifetime.record cimport Account, Record
from saferes.native.zeroed cimport Zeroed

cdef object _weak_reference
cdef Account PROCESS


@cython.final
cdef class ObservedRecord(Record):
    cdef public object kind
    cdef public bint cached


@cython.final
cdef class LifeToken(Zeroed):
    cdef object __weakref__


cdef class Observer(Account):
    cdef public bint is_on
    cdef public object blind_spot
    cdef dict _live
    cdef list _dead
    cdef object _bury

    @cython.locals(record=ObservedRecord)
    cpdef ObservedRecord new_record(self, kind, long long nbytes, tuple stack)
    @cython.locals(record=ObservedRecord)
    cpdef ObservedRecord note(self, value, kind, long long nbytes)
    cpdef ObservedRecord note_inside(self, dict namespace, kind, long long nbytes)
    @cython.locals(record=ObservedRecord)
    cdef _forget_dead(self)
    cpdef list members(self)
