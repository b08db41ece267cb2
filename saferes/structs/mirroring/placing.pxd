cimport cython

from saferes.native.signals cimport answer_signals
from saferes.native.zeroed cimport Zeroed
from saferes.structs.mirroring.drafting cimport Draft, MirrorPlan
from saferes.structs.mirroring.parts cimport Part, Parts, Piece, new_part
from saferes.structs.packing.plan cimport Pointee

cdef Py_ssize_t OUTSIDE, _SLACK


@cython.final
cdef class Placing(Zeroed):
    cdef public MirrorPlan plan
    cdef public Parts parts
    cdef public Py_ssize_t top, root_room
    cdef public list drafts, new_pieces, new_parts, homeless
    cdef public set gone
    cdef public dict forwards, promoted
    cdef set _kept
    cdef dict _by_entry, _embedded

    @cython.locals(pointee=Pointee, draft=Draft, part=Part)
    cpdef Part home(self, entry)

    @cython.locals(draft=Draft, target=Draft, before=Part)
    cdef _find_old_places(self)

    @cython.locals(draft=Draft)
    cdef _drop_needless_drafts(self)

    cdef list _parts_under(self, Draft draft)
    cdef _place(self, Draft draft)
    cdef bint _fits(self, Draft draft, Piece piece) except -1

    @cython.locals(piece=Piece)
    cdef Piece _new_piece(self, Draft draft)

    @cython.locals(part=Part)
    cdef _place_inner(self, Draft draft)

    cdef Piece _loose_piece(self, entry)

    @cython.locals(part=Part, old=Part)
    cdef _promote(self)

    cdef _leave_out(self, Piece piece)

    @cython.locals(draft=Draft)
    cdef _leave_out_the_rest(self)

    @cython.locals(part=Part)
    cdef _forward(self)

    cdef _note_homeless(self, entry)
