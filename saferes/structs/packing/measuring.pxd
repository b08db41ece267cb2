cimport cython

from saferes.native.tables cimport Column
from saferes.native.zeroed cimport Zeroed
from saferes.structs.packing.claims cimport CountingField
from saferes.structs.packing.plan cimport Plan, Pointee
from saferes.structs.packing.pointers cimport PointerCodec


@cython.final
cdef class PointerGauge(Zeroed):
    cdef public CountingField field
    cdef public PointerCodec pointer
    cdef object _dtype
    cdef bint _is_tag
    cdef Py_ssize_t _low, _high

    @cython.locals(number=Py_ssize_t)
    cdef Py_ssize_t of(self, Plan plan, Py_ssize_t entry) except -2


cdef class RowGauge(Pointee):
    @cython.locals(numbers=Column, index=Py_ssize_t)
    cdef copy(self, Plan plan, Py_ssize_t at, contents, Py_ssize_t count)


@cython.final
cdef class MeasureWriter(Zeroed):
    cdef PointerGauge _gauge
    cdef RowGauge _rows
    cdef object _kind

    @cython.locals(numbers=Column)
    cdef put(self, Plan plan, Py_ssize_t owner, value, Py_ssize_t entry)

    @cython.locals(entries=Column, numbers=Column, index=Py_ssize_t)
    cdef Column _of_rows(self, Plan plan, value, Py_ssize_t entry)
