cimport cython

from saferes.backends.steps cimport Queue, Step
from saferes.lifetime.record cimport Record
from saferes.native.zeroed cimport Zeroed


cdef class Operation(Zeroed):
    cdef public list steps, reads, writes, needs, arrays
    cdef public dict peers
    cdef public bint marks
    cdef public object host, code
    cdef public long long host_bytes

    cpdef require_live(self)


@cython.locals(record=Record)
cdef _require_live(list records)
