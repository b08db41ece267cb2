cimport cython

from saferes.backends.steps cimport Memory, Queue
from saferes.native.dlpack cimport DLTensor
from saferes.native.zeroed cimport Zeroed

cdef Memory NOWHERE


cdef class Library(Zeroed):
    cpdef Queue current_queue(self)


@cython.final
cdef class ForeignArray(Zeroed):
    cdef public bint wants_shape, is_for_wrap, is_contiguous, read_only, needs_queue, needs_copy
    cdef public Memory memory
    cdef public size_t address
    cdef public long long nbytes
    cdef public object dtype, peer, keeper, origin
    cdef public Library library
    cdef public tuple shape
    cdef public Queue queue
    cdef public DLTensor tensor

    cpdef clear(self)
    cpdef set_layout(self, tuple shape, tuple strides)
    cpdef start_layout(self)
    cpdef add_axis(self, long long length, long long stride)


cdef class Libraries(Zeroed):
    cpdef bint read(self, value, ForeignArray array) except -1
    cpdef Queue queue_of(self, stream)
    cpdef Queue capturing(self)
