cimport cython

from saferes.backends.steps cimport Extent, Launch
from saferes.native.zeroed cimport Zeroed
from saferes.runtime.host.elements cimport whole_numbers

cdef long long _MAX_THREADS
cdef object _TOO_MANY


@cython.final
cdef class SizeRules(Zeroed):
    cdef object _name, _required_block, _max_shared
    cdef bint _exact_threads, _needs_block
    cdef long long _max_threads
    cdef Extent _max_block

    cpdef apply(self, Launch launch, threads, grid, block, shared)

    cpdef apply_offset(self, Launch launch, given)

    @cython.locals(extent=Extent)
    cpdef tuple cluster(self, given)

    @cython.locals(sizes=tuple, axes=Py_ssize_t)
    cdef _read(self, Extent extent, role, value, long long least)

    cdef _apply_block(self, Extent extent, Extent block, given, bint counts_blocks)
    cpdef Py_ssize_t shared_bytes(self, shared) except -1
    cpdef require_room(self, nbytes)


cdef Py_ssize_t _clamped(size) except? -1
cdef double _volume(Extent extent) except? -1
