cimport cython

from saferes.native.signals cimport answer_signals
from saferes.native.tables cimport Column
from saferes.native.zeroed cimport Zeroed
from saferes.structs.mirroring.parts cimport Part, Parts
from saferes.structs.packing.plan cimport Plan, Pointee

cdef Py_ssize_t LARGE_BYTES, UNPLACED


@cython.final
cdef class Draft(Zeroed):
    cdef public Py_ssize_t entry, at, count
    cdef public object value
    cdef public Pointee pointee
    cdef public bint is_large, is_held
    cdef public list inner, links
    cdef public Part old, part

    cpdef Py_ssize_t nbytes(self) except -1


@cython.final
cdef class MirrorPlan(Plan):
    cdef public Parts parts
    cdef public bint is_whole
    cdef public list drafts, given, kept
    cdef Draft _draft
    cdef Py_ssize_t _first_reached

    cpdef draft_over(self, Part part)
    cpdef draft_apart(self, value, Pointee struct)

    @cython.locals(rank=Py_ssize_t, pointee=Pointee, entries=Column)
    cpdef finish(self)

    cdef _draft_leaf(self, Py_ssize_t entry)

    @cython.locals(pointee=Pointee)
    cdef bint _is_kept(self, Py_ssize_t entry) except -1

    @cython.locals(draft=Draft)
    cdef Draft _begin(self, Py_ssize_t entry, Py_ssize_t at)


@cython.locals(plan=MirrorPlan)
cpdef MirrorPlan new_plan(Parts parts, wrap, bint is_whole)
