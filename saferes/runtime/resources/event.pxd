cimport cython

from saferes.lifetime.record cimport Record, attach
from saferes.runtime.memory.allocation cimport ScopeRecord
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.ordering.operation cimport Operation
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.resources.base cimport new_handle
from saferes.runtime.resources.stream cimport progress_of


@cython.final
cdef class EventRecord(Record):
    cdef public SessionState state
    cdef public Progress stream
    cdef public long long tick


@cython.locals(record=EventRecord)
cpdef new_event(
    SessionState state, Progress stream, Operation operation, list after, Record owner, name
)

cpdef event_now(ScopeRecord owner, stream, name)

@cython.locals(record=EventRecord)
cpdef list points_of(SessionState state, after)
