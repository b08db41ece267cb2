cimport cython

from saferes.native.lock cimport Lock
from saferes.runtime.host.elements cimport ElementTypes
from saferes.runtime.memory.allocator cimport Allocator
from saferes.runtime.ordering.scheduler cimport Scheduler


@cython.final
cdef class SessionState(Scheduler):
    cdef public object session
    cdef public bint debug, exact, has_guards, stages
    cdef public long long alignment, max_pattern, snapshot_limit
    cdef public set joining
    cdef public object target, exports
    cdef public ElementTypes elements
    cdef public Allocator device_memory, host_memory
    cdef public dict trimmers, compiles, wrapped, copy_kernels
    cdef public Lock staging
    cdef public list read_aside
