from saferes.backends.steps cimport Queue, Replay, Step
from saferes.lifetime.record cimport Record
from saferes.runtime.launch.arguments cimport Argument
from saferes.runtime.launch.call cimport KernelCall
from saferes.runtime.memory.state cimport SessionState
from saferes.runtime.ordering.operation cimport Operation
from saferes.runtime.resources.event cimport points_of
from saferes.runtime.resources.stream cimport progress_of


cdef class TakeParams(Step):
    cdef KernelCall _call
    cdef object _replay
    cdef list _taken

    cdef _bind(self, Argument argument, value)


cdef class GraphRecord(Record):
    cdef public SessionState state
    cdef public object recording
    cdef Replay _replay
    cdef Operation _operation
    cdef list _programs

    cdef Operation _with_symbols(self, Operation recorded)
