cimport cython

from saferes.backends.suspects cimport LaunchLog
from saferes.native.raw_memory cimport ArgumentBlock
from saferes.native.zeroed cimport Zeroed

cdef long long _LOCAL_ALIGNMENT


cdef class Memory(Zeroed):
    cdef public size_t address, backing
    cdef public long long nbytes
    cdef public object handle


cdef class Step


cdef class Span(Zeroed):
    cdef public Memory memory
    cdef public size_t address
    cdef public long long nbytes

    cpdef Span part(self, offset, nbytes)
    cpdef Span chunk(self, long long offset, long long most)
    cpdef Step copy_with_host(self, size_t host_address, bint upwards)


cdef class Marker(Zeroed):
    cdef object __weakref__
    cdef public long long tick
    cdef LaunchLog _log
    cdef long long _number

    cpdef enter_in(self, LaunchLog log)
    cpdef bint done(self) except -1
    cpdef bint ask(self) except -1


cdef class Queue(Zeroed):
    cdef public size_t handle
    cdef public bint is_guest, may_go, may_be_captured
    cdef public object progress
    cdef public LaunchLog log

    cpdef unsigned long long capture_id(self) except? 0
    cpdef catch_up(self)
    cpdef copy(self, Span target, Span source)
    cpdef fill(self, Span target, bytes pattern)
    cpdef write(self, Span target, size_t host_address)
    cpdef read(self, Span source, size_t host_address)
    cpdef Marker mark(self, bint timed=*)
    cpdef wait_for(self, Marker marker)


cdef class Step(Zeroed):
    cpdef run(self, Queue queue)
    cpdef Py_ssize_t weight(self) except -1


@cython.final
cdef class Copy(Step):
    cdef public Span target, source


@cython.final
cdef class Fill(Step):
    cdef public Span target
    cdef public bytes pattern


@cython.final
cdef class HostCopy(Step):
    cdef public Span span
    cdef public size_t host_address
    cdef public bint upwards


@cython.final
cdef class Extent(Zeroed):
    cdef public long long axes, x, y, z

    cpdef tuple sizes(self)


cdef class Launch(Step):
    cdef public object name
    cdef public ArgumentBlock arguments
    cdef public Py_ssize_t count
    cdef public Extent threads, block, offset
    cdef public long long shared, local_bytes
    cdef public list reached

    cpdef shape_grid(self, bint cooperative, tuple cluster)
    cpdef set_place(self, Py_ssize_t index, Memory memory, size_t address, long long nbytes)
    cpdef set_local(self, Py_ssize_t index, long long nbytes)
    cpdef set_bytes(self, Py_ssize_t index, bytes data)


cdef class Replay(Step):
    cdef public list steps
    cdef public object label

    @cython.locals(step=Step)
    cpdef run(self, Queue queue)
