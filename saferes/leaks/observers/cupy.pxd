cimport cython

from saferes.leaks.observers.base cimport Observer
from saferes.lifetime cimport sites


@cython.final
cdef class CupyCalls:
    cdef Observer _observer
