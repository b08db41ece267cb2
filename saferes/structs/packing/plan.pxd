cimport cython

from saferes.native.scratch cimport Scratch
from saferes.native.signals cimport answer_signals
from saferes.native.tables cimport Column, IdentityTable
from saferes.native.zeroed cimport Zeroed
from saferes.structs.packing.claims cimport PointerClaim
from saferes.structs.packing.reading cimport BlockReading

cdef Py_ssize_t OUTSIDE, UNPLACED, LARGE_BYTES, FEW
cdef object _LOOSE

cdef class Plan


cdef class Codec(Zeroed):
    cpdef Py_ssize_t put(self, Plan plan, Py_ssize_t at, value) except -1
    cpdef get(self, BlockReading reading, Py_ssize_t at, PointerClaim claim)


cdef class Pointee(Codec):
    cdef public object item
    cdef public Py_ssize_t size, alignment, ending
    cdef public bint is_struct, is_list, is_array, is_pointed_to, is_tagged

    cpdef enter(self, Plan plan, value)
    cpdef fill(self, Plan plan, Py_ssize_t at, contents)
    cdef copy(self, Plan plan, Py_ssize_t at, contents, Py_ssize_t count)
    cpdef read(self, BlockReading reading, Py_ssize_t offset, Py_ssize_t count, PointerClaim claim)


cdef class Plan(Zeroed):
    cdef public Scratch scratch
    cdef public Py_ssize_t gap, view_alignment, filling
    cdef public bint is_graph
    cdef list _left
    cdef public object wrap
    cdef public list values, pointees, contents
    cdef public Column offsets, counts, slots, targets, lists
    cdef public dict arrays, shapes, forms
    cdef public set tagged
    cdef IdentityTable _identities
    cdef Column _structs, _last_entries
    cdef Pointee _last_kind
    cdef Py_ssize_t _leaf_bytes, _next_list, _stale_start, _stale_end

    @cython.locals(entry=Py_ssize_t)
    @cython.final
    cdef Py_ssize_t meet(self, value, Pointee pointee) except -1

    @cython.final
    cdef add_struct(self)

    cdef add_list(self, Pointee pointee, contents, Py_ssize_t count)

    @cython.final
    cdef add_leaf(self, Pointee pointee, contents, Py_ssize_t count)

    cpdef add_lent(self, lent, Py_ssize_t count)

    @cython.final
    cdef _add(self, contents, Py_ssize_t offset, Py_ssize_t count)

    cdef link(self, Py_ssize_t slot, Py_ssize_t entry)

    @cython.locals(
        entry=Py_ssize_t, home=Py_ssize_t, start=Py_ssize_t, end=Py_ssize_t
    )
    cdef embed(self, Pointee struct, Py_ssize_t at, value)

    @cython.final
    @cython.locals(start=Py_ssize_t)
    cdef Py_ssize_t reserve(self, Py_ssize_t nbytes, Py_ssize_t alignment) except -1

    @cython.final
    @cython.locals(alignment=Py_ssize_t, nbytes=Py_ssize_t)
    cdef Py_ssize_t _reserve_items(
        self, Pointee pointee, Py_ssize_t count, Py_ssize_t rank
    ) except -1

    @cython.final
    cdef Py_ssize_t _note_array(self, Pointee pointee) except -1

    @cython.locals(entry=Py_ssize_t)
    cpdef run(self)

    @cython.final
    @cython.locals(entry=Py_ssize_t)
    cdef fill_lists(self)

    @cython.locals(at=Py_ssize_t)
    cdef fill_loose(self, Py_ssize_t entry, Pointee struct)

    @cython.locals(pointee=Pointee)
    cdef fill(self, Py_ssize_t entry, Py_ssize_t at, contents)

    @cython.locals(
        rank=Py_ssize_t,
        entries=Column,
        entry=Py_ssize_t,
        count=Py_ssize_t,
        at=Py_ssize_t,
        pointee=Pointee,
    )
    cpdef list place_leaves(self)


@cython.locals(column=Column)
cdef Column _column_for_none()

@cython.locals(plan=Plan)
cpdef bytes bytes_of(Codec codec, Py_ssize_t size, value)
