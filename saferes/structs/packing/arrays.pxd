cimport cython

from saferes.native.scratch cimport row_length
from saferes.native.signals cimport answer_signals
from saferes.native.tables cimport Column
from saferes.structs.packing.claims cimport PointerClaim
from saferes.structs.packing.plan cimport Codec, Plan, Pointee
from saferes.structs.packing.pointers cimport PointerCodec
from saferes.structs.packing.reading cimport BlockReading

cdef object _ndarray


@cython.final
cdef class ListPointee(Pointee):
    cdef public object kind
    cdef public Codec codec
    cdef PointerCodec _pointer


@cython.final
cdef class InlineListCodec(Codec):
    cdef public object kind
    cdef public Codec codec
    cdef public Py_ssize_t step, count


@cython.locals(index=Py_ssize_t)
cdef _put_items(Plan plan, Py_ssize_t at, tuple items, Codec codec, Py_ssize_t step)

@cython.locals(index=Py_ssize_t, row=PointerClaim)
cdef list _get_items(
    BlockReading reading,
    Py_ssize_t at,
    Py_ssize_t count,
    Codec codec,
    Py_ssize_t step,
    PointerClaim claim,
    Py_ssize_t deeper,
)


cdef class ArrayPointee(Pointee):
    cdef public object number
    cdef public bint as_list
    cdef object _row_dtype

    @cython.locals(count=Py_ssize_t)
    cpdef enter(self, Plan plan, value)

    cdef copy(self, Plan plan, Py_ssize_t at, contents, Py_ssize_t count)


@cython.final
cdef class TextPointee(Pointee):
    cdef public object kind
