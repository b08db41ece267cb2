cimport cython

from saferes.backends.cuda.libraries cimport CudaLibraries
from saferes.backends.cuda.queue cimport CudaCalls, CudaMarker
from saferes.backends.steps cimport Queue
from saferes.native.zeroed cimport Zeroed

cdef set _own_captures
cdef object _captures_lock


@cython.final
cdef class ContextPeer(Zeroed):
    cdef CudaCalls _calls
    cdef CudaLibraries _libraries

    @cython.locals(calls=CudaCalls, marker=CudaMarker)
    cpdef before(self, Queue queue)

    @cython.locals(calls=CudaCalls, marker=CudaMarker)
    cpdef after(self, Queue queue)
