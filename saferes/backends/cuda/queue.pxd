cimport cython

from saferes.backends.owned cimport Owned, Spent
from saferes.backends.steps cimport Marker, Queue, Span
from saferes.native.driver_function cimport DriverFunction
from saferes.native.raw_memory cimport Words, address_of
from saferes.native.zeroed cimport Zeroed

cdef int NOT_READY
cdef size_t _LEGACY_STREAM, RELAXED_CAPTURE


cdef class CudaMarker


@cython.final
cdef class CudaCalls(Zeroed):
    cdef public object api
    cdef public size_t context
    cdef Words _current, _answers
    cdef public CudaMarker allocated
    cdef public DriverFunction launch, launch_graph, copy, copy_box, write, read
    cdef DriverFunction _get_context, _set_context, _swap_mode, _ask_capture, _ask_identity
    cdef public DriverFunction record_context, context_wait
    cdef public DriverFunction record_event, query_event, wait_for_event
    cdef public dict fills
    cdef tuple _spent

    @cython.locals(current=Words)
    cpdef bint call(self, DriverFunction function, size_t a, size_t b, size_t c, size_t d) except -1

    @cython.locals(mode=Words)
    cdef bint is_done(self, size_t event) except -1

    cpdef unsigned long long capture_id(self, size_t stream) except? 0
    cpdef unsigned long long identity(self, size_t stream) except? 0

    @cython.locals(answers=Words)
    cdef Words _take_answers(self)

    @cython.locals(spent=Spent, marker=CudaMarker)
    cpdef CudaMarker new_marker(self, bint timed=*)


@cython.final
cdef class CudaMarker(Marker):
    cdef public CudaCalls calls
    cdef public size_t event


cdef class CudaQueue(Queue):
    cdef CudaCalls _calls
    cdef public Owned owned
    cdef dict _open_queues
    cdef public unsigned long long identity
    cdef public bint is_vetted
    cdef CudaMarker _caught_up

    @cython.locals(ours=CudaMarker)
    cpdef wait_for(self, Marker marker)
