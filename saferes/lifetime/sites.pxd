cimport cython

from saferes.native.call_site cimport innermost_outside, stack_key

cdef tuple _skipped
cdef object _listener
cdef long long _stack_users, _stacks_taken, _listener_due


@cython.final
cdef class StackMemo:
    cdef object _describe
    cdef dict _known

    @cython.locals(entry=tuple)
    cpdef here(self)


cdef StackMemo _callers

cpdef bint stacks_wanted() noexcept
cpdef tuple caller()
cpdef tuple callers()
cpdef tuple count_stack(tuple stack)
