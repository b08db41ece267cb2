cdef class WrappedCall:
    cdef void *_vectorcall
    cdef readonly object __wrapped__
    cdef object _before, _after
