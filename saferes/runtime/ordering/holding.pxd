cimport cython

from saferes.backends.steps cimport Memory
from saferes.native.zeroed cimport Zeroed
from saferes.runtime.ordering.progress cimport Progress


@cython.final
cdef class HeldArray(Zeroed):
    cdef public object keeper
    cdef public Memory memory
    cdef public size_t address
    cdef public long long nbytes
    cdef public list uses


@cython.final
cdef class HeldArrays(Zeroed):
    cdef public long long count, nbytes
    cdef long long _serial
    cdef dict _waiting, _times
    cdef list _finished

    @cython.locals(times=cython.longlong)
    cpdef add(self, HeldArray held, list uses)

    @cython.locals(stream=Progress, tick=cython.longlong)
    cdef _file(self, HeldArray held)

    @cython.locals(stream=Progress, heap=list, held=HeldArray, times=cython.longlong)
    cpdef list take_finished(self)
