cimport cython

from saferes.backends.steps cimport Launch
from saferes.runtime.memory.region cimport Region
from saferes.runtime.ordering.operation cimport Operation

cdef size_t _WIDEST_WORD

@cython.locals(launch=Launch)
cpdef add_strided_copy(
    Operation operation, tuple shape, Region target, tuple to, Region source, tuple origin
)

cdef _set_start(Launch launch, Py_ssize_t index, Region region)
