cimport cython

from saferes.native.zeroed cimport Zeroed
from saferes.structs.packing.plan cimport Pointee

cdef Py_ssize_t FEW

cdef class Piece


cdef class Part(Zeroed):
    cdef public object value
    cdef public Pointee pointee
    cdef public Piece piece
    cdef public Py_ssize_t offset, pointers

    cpdef Py_ssize_t start(self) except -1
    cpdef bint is_adrift(self) except -1


@cython.final
cdef class Piece(Part):
    cdef public Py_ssize_t at, room, count, index
    cdef public object shape
    cdef public dict inner, links, referrers

    cpdef Py_ssize_t nbytes(self) except -1
    cpdef add_inner(self, Part part)


@cython.locals(part=Part)
cpdef Part new_part(Piece piece, Py_ssize_t offset, Pointee pointee, value)


@cython.final
cdef class Parts(Zeroed):
    cdef public Piece root
    cdef public Py_ssize_t top, gap, view_alignment
    cdef public bint lent_changed
    cdef public list pieces, starts
    cdef public dict lent, aligned
    cdef dict _first, _others

    @cython.locals(alignment=Py_ssize_t, count=Py_ssize_t)
    cpdef Py_ssize_t allot(self, Py_ssize_t top, Pointee pointee) except -1

    cpdef Py_ssize_t end_of(self, Piece piece, Py_ssize_t room) except -1

    @cython.locals(piece=Piece)
    cpdef Piece piece_at(self, Py_ssize_t offset)

    cpdef Part struct_at(self, Py_ssize_t offset, Pointee struct)
    cpdef list all_of(self, value)

    @cython.locals(part=Part)
    cpdef Part home(self, value, Pointee pointee, set gone)

    cpdef remember(self, Part part, value)

    @cython.locals(others=dict)
    cpdef forget(self, Part part)

    cpdef link(self, Piece holder, slot, Part target, list doubted)
    cpdef lend(self, Piece holder, Py_ssize_t slot, lent, list doubted)

    @cython.locals(target=Part)
    cpdef unlink(self, Piece holder, slot, list doubted)

    cpdef drop(self, Piece piece, list doubted)
    cpdef list drop_unreached(self, list doubted)


cdef dict _links_of(Piece piece)

@cython.locals(holder=Piece)
cdef list _way_back(Piece piece, set goals, Piece other_goal, dict seen)
