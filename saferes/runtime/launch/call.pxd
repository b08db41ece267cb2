cimport cython

from saferes.backends.steps cimport Launch
from saferes.lifetime.record cimport Record
from saferes.runtime.host.elements cimport is_plain
from saferes.runtime.ordering.operation cimport Operation
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.ordering.usage cimport Ordered


@cython.final
cdef class KernelCall(Operation):
    cdef public Launch launch
    cdef public Progress stream
    cdef public list variables, guarded
    cdef Py_ssize_t _read_count, _write_count
    cdef tuple _sizes

    cdef keep_sizes(self, threads, grid, block, shared)
    cdef bint has_sizes(self, threads, grid, block, shared) except -1
    cpdef begin(self, Record kernel)
    cpdef use(self, Ordered memory, bint writing)
    cpdef end(self)


cdef _put(list uses, Py_ssize_t position, Ordered memory)
