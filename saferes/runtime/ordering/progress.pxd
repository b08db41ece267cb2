cimport cython

from saferes.backends.steps cimport Marker, Queue
from saferes.lifetime.record cimport Record
from saferes.native.zeroed cimport Zeroed

cdef Py_ssize_t _UNPOLLED_MARKERS, _MAX_FOLLOWED
cdef long long _MAX_KEPT_BYTES


@cython.final
cdef class Progress(Zeroed):
    cdef public Queue queue
    cdef public object owner
    cdef public long long tick
    cdef public long long marked, finished
    cdef public bint is_listed
    cdef public Record released_stream
    cdef long long _window, _kept_bytes
    cdef Marker _last_finished
    cdef dict _followed
    cdef list _markers
    cdef object _kept

    cpdef Py_ssize_t must_wait_for(self) except -1
    cpdef end_operation(self, bint marks)

    cpdef mark(self)
    cpdef bint can_tell(self, long long tick) except -1
    cpdef require_telling(self, long long tick)

    @cython.locals(marker=Marker)
    cdef _poll(self)

    cdef _add_marker(self)
    cdef Marker _first_from(self, long long tick)

    @cython.locals(marker=Marker, low=Py_ssize_t, high=Py_ssize_t, middle=Py_ssize_t)
    cdef Py_ssize_t _count_before(self, long long tick) except -1

    @cython.locals(marker=Marker)
    cpdef bint reached(self, long long tick) except -1

    cpdef bint is_idle(self) except -1
    cdef _finish(self, long long tick)
    cpdef keep(self, host, long long nbytes)
    cpdef bint follows(self, Progress other, long long tick) except -1
    cpdef follow(self, Progress other, long long tick)
