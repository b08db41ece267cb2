cimport cython

from saferes.lifetime.record cimport Record
from saferes.native.zeroed cimport Zeroed
from saferes.runtime.launch.arguments cimport Argument
from saferes.runtime.launch.call cimport KernelCall
from saferes.runtime.launch.sizes cimport SizeRules
from saferes.runtime.memory.region cimport Globals
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.resources.base cimport require_in
from saferes.runtime.resources.event cimport points_of
from saferes.runtime.resources.stream cimport progress_of

cdef object Param


@cython.final
cdef class Launcher(Zeroed):
    cdef public object function, name
    cdef SessionState _state
    cdef Globals _code, _globals
    cdef bint _writes_globals, _has_images
    cdef SizeRules _sizes
    cdef list _arguments
    cdef KernelCall _spare

    @cython.locals(call=KernelCall, is_empty=bint)
    cpdef launch(
        self, Record kernel, tuple values, threads, grid, block, shared, stream, after,
        bint cooperative, cluster, offset,
    )

    cdef KernelCall _new_call(self)

    @cython.locals(argument=Argument, index=Py_ssize_t)
    cdef _bind_all(self, tuple values, KernelCall call)

    cdef _take_param(self, param, Argument argument, KernelCall call)
