cimport cython

from saferes.backends.steps cimport Memory, Span
from saferes.runtime.host.elements cimport ElementType
from saferes.runtime.host.strides cimport bounds, dense_strides
from saferes.runtime.memory.allocator cimport Allocator, Block
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.ordering.holding cimport HeldArray
from saferes.runtime.ordering.progress cimport Progress
from saferes.runtime.ordering.usage cimport Ordered

cdef Memory NOWHERE


cdef class Region(Ordered):
    cdef public object kind, label, guarded, first, image
    cdef public SessionState state
    cdef public ElementType element
    cdef public tuple shape, strides
    cdef tuple _byte_strides
    cdef public long long span_bytes
    cdef public Memory memory
    cdef public size_t address
    cdef public bint read_only
    cdef public long long depth, export_count
    cdef public Progress home
    cdef public Block block

    cpdef set_up(self, SessionState state, kind, ElementType element, tuple shape)
    cpdef place(self, Memory memory, size_t address)
    cpdef tuple byte_strides(self)
    cpdef bint is_strided(self) except -1
    cpdef Span span(self)
    cpdef Span extent(self)
    cpdef require_match(self, role, tuple shape, dtype)
    cpdef hand_on_usage(self)


@cython.final
cdef class View(Region):
    pass


@cython.final
cdef class Borrowed(Region):
    cdef public object producer, library
    cdef public bint goes_with_handle


@cython.final
cdef class Globals(Region):
    cdef public object module, structs
    cdef public list reach
    cdef bint _is_released


@cython.locals(view=View)
cpdef View new_view(Region base, offset, ElementType element, tuple shape, tuple strides=*)

cpdef Block take_block(
    SessionState state, Allocator allocator, nbytes, bint exact, Progress stream, image=*
)
