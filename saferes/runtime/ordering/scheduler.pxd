cimport cython

from saferes.backends.steps cimport Queue, Step
from saferes.runtime.ordering.operation cimport Operation
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.ordering.stream_set cimport StreamSet
from saferes.runtime.ordering.usage cimport Ordered


cdef class Scheduler(StreamSet):
    cdef public object join_capture
    cdef public dict recordings

    @cython.locals(captured=Queue)
    cpdef bint run(self, Progress stream, Operation operation, list after) except -1
    cpdef Py_ssize_t submit(self, Progress stream, Operation operation, list after=*) except -1
    cdef Py_ssize_t _submit(self, Progress stream, Operation operation, list after) except -1
    cpdef require_usable(self, Progress stream, Operation operation)

    @cython.locals(theirs=Progress)
    cdef list _follow_other_sessions(self, Progress stream, Operation operation, list after)

    cpdef Py_ssize_t enqueue(self, Progress stream, Operation operation, list after=*) except -1

    @cython.locals(
        turn=int, uses=list, memory=Ordered, root=Ordered, peers=dict, step=Step,
        weight=cython.longlong, tick=cython.longlong,
    )
    cdef Py_ssize_t _enqueue(self, Progress stream, Operation operation, list after) except -1

    cpdef recording(self)
    cpdef Queue capturing(self, Progress stream)
    cpdef refuse_while_recording(self, what)
