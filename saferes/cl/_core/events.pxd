cimport cython

from saferes.lifetime.record cimport Record

cdef object getrefcount, dropped
cdef int UNUSED


cdef class EventLog(Record):
    cdef public tuple newest
    cdef public list earlier
    cdef public long long uncounted, interval
    cdef public object user_code
    cdef public set in_arrays
    cdef public dict records
    cdef object _pid

    cpdef add(self, tuple entry)
    cpdef list members(self)
