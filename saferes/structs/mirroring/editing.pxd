cimport cython

from saferes.native.signals cimport answer_signals
from saferes.native.zeroed cimport Zeroed
from saferes.structs.mirroring.drafting cimport Draft, MirrorPlan, new_plan
from saferes.structs.mirroring.parts cimport Part, Parts, Piece
from saferes.structs.mirroring.placing cimport Placing
from saferes.structs.packing.plan cimport Pointee

cdef Py_ssize_t OUTSIDE, _MAX_PADDING
cdef object _first


@cython.final
cdef class Edit(Zeroed):
    cdef public Placing placement
    cdef public list lent
    cdef Parts _parts
    cdef MirrorPlan _plan

    cdef list _draft(self, root, Pointee pointee, tuple objects, list apart)
    cdef _require_holder(self, Draft draft, tuple objects)

    @cython.locals(
        draft=Draft, start=Py_ssize_t, end=Py_ssize_t, follower=Py_ssize_t
    )
    cpdef list writes(self, Py_ssize_t base, bint real_pointers)

    cdef _word(self, entry, Py_ssize_t slot, Py_ssize_t base, bint real_pointers)

    @cython.locals(draft=Draft, part=Part, piece=Piece)
    cpdef list commit(self)

    cdef _relink(self, Draft draft, list doubted)
