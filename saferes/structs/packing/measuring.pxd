cimport cython

from saferes.native.signals cimport answer_signals
from saferes.native.zeroed cimport Zeroed
from saferes.structs.packing.claims cimport Claim, CountingField
from saferes.structs.packing.numbers cimport IntegerCodec
from saferes.structs.packing.plan cimport Plan, Pointee
from saferes.structs.packing.pointers cimport PointerCodec
from saferes.structs.packing.reading cimport Reading


@cython.final
cdef class Gauge(Zeroed):
    cdef public PointerCodec pointer
    cdef public IntegerCodec integer
    cdef public bint is_tag

    cdef of(self, Plan plan, Py_ssize_t entry)
    cdef require_fit(self, number)


cdef class RowGauge(Pointee):
    cdef public Gauge gauge

    @cython.locals(index=Py_ssize_t)
    cpdef fill(self, Plan plan, Py_ssize_t at, contents)


@cython.final
cdef class MeasureWriter(Zeroed):
    cdef CountingField _field
    cdef Gauge _gauge
    cdef RowGauge _rows
    cdef object _of, _inline

    @cython.locals(slot=Py_ssize_t, own=Py_ssize_t)
    cdef put(self, Plan plan, Py_ssize_t owner, value, Py_ssize_t entry)

    cdef list _of_rows(self, Plan plan, tuple items)
    cdef _require_fit(self, number)
