cimport cython

from saferes.leaks.observers.base cimport Observer


@cython.final
cdef class WatchedAllocator:
    cdef public object allocate
    cdef Observer _observer
