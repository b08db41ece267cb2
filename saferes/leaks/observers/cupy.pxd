cimport cython

from saferes.leaks.observers.base cimport Observer
from saferes.lifetime cimport sites


@cython.final
cdef class WatchedAllocator:
    cdef public object allocate
    cdef Observer _observer
