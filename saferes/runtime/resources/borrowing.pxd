cimport cython

from saferes.backends.foreign cimport ForeignArray, Library
from saferes.backends.steps cimport Memory
from saferes.lifetime.record cimport Record, attach
from saferes.runtime.memory.region cimport Borrowed
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.resources.base cimport new_handle
from saferes.runtime.resources.stream cimport progress_of

cdef Memory NOWHERE
cdef long long _MAX_HELD_IF_ORDERED

@cython.locals(record=Borrowed, array=ForeignArray)
cpdef wrap(SessionState state, value, stream, Record owner, name)

cdef _read(SessionState state, value, ForeignArray array, Borrowed record)
cdef Memory _memory_of(ForeignArray array)

@cython.locals(state=SessionState, home=Progress, library=Library)
cdef _order(Borrowed record, value, ForeignArray array)

cdef _describe(Borrowed record, dtype, tuple shape, address)
cdef _lend_out(Borrowed record, stream, Record owner, name)
