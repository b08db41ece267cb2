cimport cython

from saferes.backends.owned cimport Owned, Spent
from saferes.backends.steps cimport Marker, Queue, Span
from saferes.native.driver_function cimport DriverFunction
from saferes.native.raw_memory cimport Words, address_of

cdef size_t _STATUS
cdef long long _LONGEST_STEP
cdef DriverFunction _fill_svm, _fill_buffer, _copy_svm, _mark, _barrier, _flush, _ask_event

cdef _check(api, DriverFunction function, int status)


@cython.final
cdef class OpenCLMarker(Marker):
    cdef object _api
    cdef public object event
    cdef Words _status


cdef class OpenCLQueue(Queue):
    cdef object _api, _memories
    cdef Spent _spent
    cdef dict _open_queues
    cdef bint _uses_windows
    cdef public Owned owned
    cdef public OpenCLQueue clock

    @cython.locals(start=cython.longlong, end=cython.longlong, offset=cython.longlong, address=size_t)
    cpdef fill(self, Span target, bytes pattern)

    @cython.locals(start=cython.longlong, to=size_t, origin=size_t)
    cpdef copy(self, Span target, Span source)

    cdef _copy_addresses(self, size_t target, size_t source, size_t nbytes)
