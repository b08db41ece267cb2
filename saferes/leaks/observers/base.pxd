cimport cython

from saferes.lifetime cimport sites
from saferes.lifetime.record cimport Account, Record
from saferes.native.roster cimport Mark, Roster


@cython.final
cdef class ObservedRecord(Record):
    cdef public object kind
    cdef public bint cached


cdef class Observer(Account):
    cdef public bint is_on
    cdef public object blind_spot
    cdef public Roster roster

    @cython.locals(record=ObservedRecord)
    cpdef ObservedRecord new_record(self, kind, long long nbytes, tuple stack)
    cpdef Mark note(self, kind, long long nbytes, tuple stack)
    @cython.locals(mark=Mark)
    cpdef list members(self)
