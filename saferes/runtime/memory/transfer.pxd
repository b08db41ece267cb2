cimport cython

from saferes.backends.steps cimport Span
from saferes.native.raw_memory cimport address_of, bytes_at
from saferes.native.signals cimport answer_signals
from saferes.runtime.host.host_copy cimport host_copy
from saferes.runtime.memory.allocator cimport Block
from saferes.runtime.memory.region cimport take_block
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.ordering.operation cimport Operation
from saferes.runtime.ordering.progress cimport Progress

cdef long long _CHUNK, _CHUNKS_IN_FLIGHT

cpdef write(SessionState state, Progress stream, Span span, data, list uses, list after)
cpdef read(SessionState state, Progress stream, Span span, out, list uses, list after)
cdef Operation _direct(Span span, host, bint upwards, list reads, list writes)
cdef _read_aside(SessionState state, Span span, out, list uses)
cdef _return_staging(SessionState state, Block block)
cdef _move(SessionState state, size_t target, size_t source, long long nbytes)

@cython.locals(offset=cython.longlong)
cdef _write_staged(
    SessionState state, Progress stream, Span span, size_t source, list uses, list after
)

@cython.locals(queued=cython.longlong, moved=cython.longlong, block=Block)
cdef _read_staged(
    SessionState state, Progress stream, Span span, size_t target, list uses, list after
)
