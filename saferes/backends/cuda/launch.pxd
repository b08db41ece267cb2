cimport cython

from saferes.backends.cuda.queue cimport CudaCalls
from saferes.backends.steps cimport Launch, Queue
from saferes.native.raw_memory cimport Words, bytes_at

cdef long long _MAX_GRID_X, _MAX_GRID_YZ


@cython.final
cdef class CudaLaunch(Launch):
    cdef CudaCalls _calls
    cdef public size_t function
    cdef long long _usual_block
    cdef public Words config
    cdef Words _range, _attributes
    cdef object _limits, _checked
    cdef bint _has_own_cluster
    cdef public bint is_cooperative
    cdef public tuple cluster

    @cython.locals(attributes=Words, count=Py_ssize_t)
    cdef _group_blocks(self, bint cooperative, tuple cluster)

    @cython.locals(
        bx=cython.longlong, by=cython.longlong, bz=cython.longlong, narrow=cython.longlong
    )
    cdef _configure(self)
