cimport cython

cdef class Roster


@cython.final
cdef class Mark:
    cdef readonly object kind, stack
    cdef readonly long long nbytes
    cdef public bint cached
    cdef public object record
    cdef Roster _roster
    cdef void *_older
    cdef void *_newer
    cdef object __weakref__


@cython.final
cdef class Roster:
    cdef readonly long long peak
    cdef long long _held
    cdef void *_newest

    cpdef Mark add(self, kind, long long nbytes, stack)
    cpdef list marks(self)
