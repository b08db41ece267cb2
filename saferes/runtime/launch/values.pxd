cimport cython

from saferes.runtime.host.arrays cimport as_array
from saferes.runtime.host.numbers cimport NumberType, plain_number
from saferes.runtime.launch.arguments cimport Argument
from saferes.runtime.launch.call cimport KernelCall
from saferes.runtime.launch.images cimport use_object
from saferes.runtime.resources.base cimport require_in

cdef object DeviceStruct, ImageObject, Loans
cdef tuple _numpy_values


@cython.final
cdef class NumberArgument(Argument):
    cdef public NumberType number


cdef _typed_number(Argument argument, value, NumberType wanted)
cdef bytes _lane_bytes(NumberType wanted, lane, Py_ssize_t lanes)
cdef bint _is_handle(Argument argument, value) except -1


@cython.final
cdef class VectorArgument(Argument):
    cdef public NumberType number
    cdef public Py_ssize_t lanes


@cython.final
cdef class SmallFloatArgument(Argument):
    cdef public object name
    cdef public VectorArgument vector

    cdef NumberType _lane_type(self)


@cython.final
cdef class StructArgument(Argument):
    cdef bytes _root_of(self, struct, KernelCall call)


cdef class OpaqueArgument(Argument):
    pass
