"""Decides where the drafts of a push go. It changes nothing, so a push may still fail."""

from __future__ import annotations

from typing import Any

from saferes.native.signals import answer_signals
from saferes.native.zeroed import Zeroed
from saferes.structs.block import OUTSIDE
from saferes.structs.mirroring.drafting import Draft, MirrorPlan
from saferes.structs.mirroring.parts import Part, Parts, Piece, new_part
from saferes.structs.packing.plan import Pointee

_SLACK = 64  # An array keeps its room unless it needs under a quarter of it, by more than this.


class Placing(Zeroed):
    plan: MirrorPlan
    parts: Parts
    drafts: list[Draft]
    top: int
    root_room: int  # What the root list needs, if it has outgrown its room.
    new_pieces: list[Piece]
    new_parts: list[Part]
    gone: set[Part]  # What no longer stands for its host object afterwards.
    # Structs that lose their place while pointers lead to them, and have no other.
    homeless: list[tuple[Any, Pointee]]
    forwards: dict[Part, Part]  # From the old place of a struct to the new.
    promoted: dict[int, Part]  # New parts that become homes, though the old ones stay.
    _kept: set[Part]  # Parts that are written again with the same objects.
    _by_entry: dict[int, Draft]  # Those that are whole pieces.
    _embedded: dict[int, Part]  # The first new part of each entry.

    def __init__(self, plan: MirrorPlan) -> None:
        self.plan, self.parts, self.drafts, self.top = plan, plan.parts, plan.drafts, plan.parts.top
        self.new_pieces, self.new_parts, self.gone, self.homeless = [], [], set(), []
        self.forwards, self.promoted, self._by_entry, self._embedded = {}, {}, {}, {}
        self._kept = set()
        self._find_old_places()
        if len(self.drafts) > 1:
            self._drop_needless_drafts()
        for draft in self.drafts:
            answer_signals()
            if not draft.is_large:
                self._place(draft)
        for draft in self.drafts:
            if draft.is_large:
                self._place(draft)
        if plan.is_whole:
            self._leave_out_the_rest()
        elif self._embedded:
            self._promote()
        for draft in self.drafts:
            for _, entry in draft.links or ():
                if self.plan.offsets.get(entry) != OUTSIDE and self.home(entry) is None:
                    self._note_homeless(entry)
        if self.gone and not plan.is_whole:
            self._forward()

    def home(self, entry: int) -> Part | None:
        """Where the pointers to an entry are going to lead."""
        pointee, draft = self.plan.pointees[entry], self._by_entry.get(entry)
        if draft is not None and not pointee.is_struct:
            return draft.part
        part = self.promoted.get(entry)
        if part is None:
            part = self.parts.home(self.plan.values[entry], pointee, self.gone)
        if part is None:
            part = self._embedded.get(entry) if draft is None else draft.part
        return part

    def _find_old_places(self) -> None:
        """Its own, or for a list or array that replaces another, that one's."""
        claimed = set(self.plan.kept)
        for draft in self.drafts:
            if draft.old is None and (self.plan.is_whole or not draft.pointee.is_struct):
                known = self.parts.home(draft.value, draft.pointee, None)
                if known is not None and known is known.piece:
                    draft.old = known
                    claimed.add(known)
            if draft.old is None or draft.old is draft.old.piece:
                self._by_entry[draft.entry] = draft
        for draft in self.drafts:
            if draft.old is None or draft.links is None or draft.old.piece.links is None:
                continue
            for offset, entry in draft.links:
                target = self._by_entry.get(entry)
                before = draft.old.piece.links.get(draft.old.offset + offset)
                if target is None or before is None or before.pointee is not target.pointee:
                    continue
                is_free = before.pointers == 1 and before not in claimed
                is_array = not before.pointee.is_struct and before is not self.parts.root
                if target.old is None and is_free and is_array:
                    target.old = before
                    claimed.add(before)
                target.is_held |= target.old is before

    def _drop_needless_drafts(self) -> None:
        """Those of a part in another draft's range, and of a loose struct that lies in a list."""
        covered: set[Part] = set()
        for draft in self.drafts:
            if draft.old is not None and draft.old.piece.inner is not None:
                covered.update(self._parts_under(draft))
        by_value = set()
        for draft in self.drafts:
            if draft.old not in covered:
                for _, entry in draft.inner or ():
                    by_value.add(entry)
        for entry in by_value:
            loose = self._loose_piece(entry)
            if loose is not None and loose.inner is not None:
                covered.update(loose.inner.values())
        drafts, self.drafts = self.drafts, []
        for draft in drafts:
            is_root = (
                draft is drafts[0] if self.parts.root is None else draft.old is self.parts.root
            )
            if draft.entry in by_value and self._by_entry.get(draft.entry) is draft and not is_root:
                del self._by_entry[draft.entry]
            elif draft.old not in covered:
                self.drafts.append(draft)

    def _parts_under(self, draft: Draft) -> list[Part]:
        assert draft.old is not None and draft.old.piece.inner is not None
        inner = draft.old.piece.inner
        if draft.old is draft.old.piece:
            return list(inner.values())
        parts = []
        for offset, entry in draft.inner or ():
            part = inner.get((draft.old.offset + offset, self.plan.pointees[entry]))
            if part is not None:
                parts.append(part)
        return parts

    def _place(self, draft: Draft) -> None:
        old = draft.old
        if old is not None and (draft.pointee.is_struct or self._fits(draft, old.piece)):
            draft.part = old
        else:
            draft.part = self._new_piece(draft)
            if old is not None:
                self.gone.add(old)
        if old is not None and old.piece.inner is not None:
            self.gone.update(self._parts_under(draft))
        if draft.inner is not None:
            self._place_inner(draft)

    def _fits(self, draft: Draft, piece: Piece) -> bool:
        nbytes = draft.nbytes()
        if piece is self.parts.root:  # Kernels find it at the start of the block.
            self.root_room = 0 if nbytes <= piece.room else nbytes + nbytes // 2
            return True
        if draft.count == piece.count:
            return True
        # Any other holder would keep the old length.
        is_ours = draft.is_held and piece.pointers == 1
        return is_ours and nbytes <= piece.room <= 4 * nbytes + _SLACK

    def _new_piece(self, draft: Draft) -> Piece:
        piece = Piece.__new__(Piece)
        piece.piece, piece.pointee, piece.room = piece, draft.pointee, draft.nbytes()
        if draft.old is not None and draft.count > draft.old.piece.count and not draft.is_large:
            piece.room += piece.room // 2
        piece.at = self.parts.allot(self.top, draft.pointee)
        piece.index = len(self.parts.pieces) + len(self.new_pieces)
        self.top = piece.at + self.parts.end_of(piece, piece.room)
        self.new_pieces.append(piece)
        return piece

    def _place_inner(self, draft: Draft) -> None:
        assert draft.inner is not None
        piece = draft.part.piece
        for offset, entry in draft.inner:
            value, struct = self.plan.values[entry], self.plan.pointees[entry]
            offset += draft.part.offset
            part = None if piece.inner is None else piece.inner.get((offset, struct))
            if part is not None and part.value is value:
                self.gone.discard(part)
                self._kept.add(part)
                continue
            part = new_part(piece, offset, struct, value)
            self.new_parts.append(part)
            self._embedded.setdefault(entry, part)
            loose = self._loose_piece(entry)
            if loose is not None:
                self._leave_out(loose)

    def _loose_piece(self, entry: int) -> Piece | None:
        """The place of its own that a struct gives up, once it lies in a list."""
        home = self.parts.home(self.plan.values[entry], self.plan.pointees[entry], None)
        if home is None or home is not home.piece or home is self.parts.root:
            return None
        return home.piece

    def _promote(self) -> None:
        """Pointers go to a struct's newest place, since the push may be dropping an older one."""
        for entry, part in self._embedded.items():
            old = self.home(entry) if part.pointee.is_pointed_to else part
            if old is not None and old is not part and old not in self._kept and old.piece.index:
                self.promoted[entry] = part
                if old.pointers:
                    self.forwards[old] = part

    def _leave_out(self, piece: Piece) -> None:
        self.gone.add(piece)
        if piece.inner is not None:
            self.gone.update(piece.inner.values())

    def _leave_out_the_rest(self) -> None:
        written = set()
        for draft in self.drafts:
            written.add(draft.part)
        for piece in self.parts.pieces:
            if piece not in written:
                self._leave_out(piece)

    def _forward(self) -> None:
        """A kernel too may have stored a pointer to a struct, unless that is a mere member."""
        for part in self.gone:
            struct, holder = part.pointee, part.piece.pointee
            if part.value is None or not struct.is_struct or not struct.is_pointed_to:
                continue
            if part.pointers or holder.item is struct.item:
                entry = self.plan.meet(part.value, struct)
                home = self.home(entry)
                if home is not None:
                    self.forwards[part] = home
                elif part.pointers:
                    self._note_homeless(entry)

    def _note_homeless(self, entry: int) -> None:
        self.homeless.append((self.plan.values[entry], self.plan.pointees[entry]))
