cimport cython

from saferes.native.zeroed cimport Zeroed
from saferes.runtime.launch.call cimport KernelCall
from saferes.runtime.launch.sizes cimport SizeRules
from saferes.runtime.memory.region cimport Region
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.resources.base cimport require_in


cdef class Argument(Zeroed):
    cdef public SessionState state
    cdef public object rules
    cdef public SizeRules sizes
    cdef public Py_ssize_t index, size
    cdef Py_ssize_t _last_axis
    cdef object _last_dtype
    cdef dict _answers

    cpdef bind(self, value, KernelCall call)
    cdef _remember(self, question, answer)

    @cython.locals(axis=Py_ssize_t)
    @cython.final
    cdef Py_ssize_t _require_dtype(self, dtype) except -1

    @cython.locals(region=Region)
    cdef Region _use_struct(self, struct, KernelCall call)
