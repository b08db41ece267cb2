cimport cython

from saferes.native.signals cimport answer_signals
from saferes.native.zeroed cimport Zeroed
from saferes.structs.packing.claims cimport PointerClaim, Measures, new_claim
from saferes.structs.packing.measuring cimport MeasureWriter
from saferes.structs.packing.plan cimport Codec, Plan, Pointee
from saferes.structs.packing.reading cimport BlockReading

cdef int _BY_ATTRIBUTE, _BY_KEY, _READING, _PUTTING, _MEASURING
cdef Py_ssize_t _MAX_REMEMBERED
cdef object _new


@cython.final
cdef class FieldCodec(Zeroed):
    cdef public object name, position
    cdef public Py_ssize_t offset
    cdef public Codec codec
    cdef public bint may_count
    cdef public Measures measures
    cdef public list writers

    cpdef PointerClaim claim(self, Py_ssize_t owner)


cdef class StructCodec(Pointee):
    cdef public object spec, overlap, counted
    cdef public list fields, row_measures, slots
    cdef object _cls
    cdef dict _accesses

    cpdef int access(self, value) except -1

    @cython.locals(
        access=int,
        step=int,
        first_link=Py_ssize_t,
        field=FieldCodec,
        entry=Py_ssize_t,
        writer=MeasureWriter,
    )
    cpdef fill(self, Plan plan, Py_ssize_t at, contents)

    @cython.locals(field=FieldCodec)
    cdef _fill_in(self, BlockReading reading, Py_ssize_t at, node)


cpdef field_of(value, FieldCodec field, int access)
cdef _field_in(value, FieldCodec field, int access)

@cython.locals(struct=StructCodec)
cpdef fill_blanks(BlockReading reading)

cpdef value_of(Codec codec, bytes data)
