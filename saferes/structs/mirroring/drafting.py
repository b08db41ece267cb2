"""Plans a push: the bytes of what it was given, and of what that newly reaches."""

from __future__ import annotations

from typing import Any

from saferes.native.signals import answer_signals
from saferes.native.zeroed import Zeroed
from saferes.structs.block import LARGE_BYTES, UNPLACED
from saferes.structs.mirroring.parts import Part, Parts
from saferes.structs.packing.plan import Plan, Pointee


class Draft(Zeroed):
    """The new bytes of one part. They are at `at` in the plan's scratch memory."""

    entry: int
    value: Any
    pointee: Pointee
    at: int
    count: int
    is_large: bool  # Then it is copied from the array itself.
    inner: list[tuple[int, int]] | None  # The offset and entry of each struct that lies in it.
    links: list[tuple[int, int]] | None  # The offset of each pointer, and the entry it leads to.
    old: Part | None  # What it takes the place of.
    is_held: bool  # Whether a pointer to `old` is among those that this push writes.
    part: Part  # Where it goes.

    def nbytes(self) -> int:
        return self.count * self.pointee.size + self.pointee.ending


class MirrorPlan(Plan):
    """With `is_whole`, it passes over nothing that the mirror has."""

    parts: Parts
    is_whole: bool
    drafts: list[Draft]
    given: list[int]  # The entries of the objects that were pushed.
    kept: list[Part]  # The lists and arrays that it passed over.
    _draft: Draft
    _first_reached: int  # The entries before this are the given objects and their own arrays.

    def draft_over(self, part: Part) -> None:
        self.filling = self.counts.count  # If it is a bad array, it is at fault.
        self.given.append(self.filling)
        self.given[-1] = entry = self.meet(part.value, part.pointee)
        if part.pointee.is_struct:
            self.offsets.set(entry, 0)
            self.fill(entry, self.reserve(part.pointee.size, 1), part.value)
            self._draft.old = part

    def draft_apart(self, value: Any, struct: Pointee) -> None:
        """It needs a piece of its own, though the mirror has it."""
        Plan.fill_loose(self, self.meet(value, struct), struct)

    def finish(self) -> None:
        self.fill_lists()
        self._first_reached = self.counts.count
        self.run()
        for pointee, entries in self.arrays.items():
            for rank in range(0 if pointee.is_list else entries.count):
                self._draft_leaf(entries.get(rank))

    def _draft_leaf(self, entry: int) -> None:
        answer_signals()
        if not self._is_kept(entry):
            draft = self._begin(entry, 0)
            draft.is_large = draft.nbytes() >= LARGE_BYTES and draft.pointee.is_array
            if not draft.is_large:
                draft.at = self.reserve(draft.nbytes() or 1, 1)
                draft.pointee.copy(self, draft.at, self.contents[entry], draft.count)

    def fill_loose(self, entry: int, struct: Pointee) -> None:
        home = None if self.is_whole else self.parts.home(self.values[entry], struct, None)
        if home is None or home.is_adrift():
            Plan.fill_loose(self, entry, struct)
            self._draft.old = home

    def fill(self, entry: int, at: int, contents: Any) -> None:
        if not self._is_kept(entry):
            self._draft = self._begin(entry, at)
            Plan.fill(self, entry, at, contents)

    def filled(self) -> list[tuple[int, int]]:
        return [(draft.entry, draft.at) for draft in self.drafts]

    def _is_kept(self, entry: int) -> bool:
        """What a new object shares with others may have been written by kernels."""
        pointee = self.pointees[entry]
        if self.is_whole or pointee.is_struct or not 0 < self._first_reached <= entry:
            return False
        known = self.parts.home(self.values[entry], pointee, None)
        if known is None or known.is_adrift() or known.piece.count != self.counts.get(entry):
            return False
        self.kept.append(known)
        return True

    def _begin(self, entry: int, at: int) -> Draft:
        draft = Draft.__new__(Draft)
        draft.entry, draft.value, draft.pointee = entry, self.values[entry], self.pointees[entry]
        draft.at, draft.count = at, self.counts.get(entry)
        self.drafts.append(draft)
        return draft

    def embed(self, struct: Pointee, at: int, value: Any) -> None:
        entry, draft = self.meet(value, struct), self._draft
        if self.offsets.get(entry) == UNPLACED:
            self.offsets.set(entry, 0)
        if draft.inner is None:
            draft.inner = []
        draft.inner.append((at - draft.at, entry))
        struct.fill(self, at, value)

    def link(self, slot: int, entry: int) -> None:
        Plan.link(self, slot, entry)
        draft = self._draft
        if draft.links is None:
            draft.links = []
        draft.links.append((slot - draft.at, entry))


def new_plan(parts: Parts, wrap: Any, is_whole: bool) -> MirrorPlan:
    plan = MirrorPlan(0, 1, wrap)
    plan.parts, plan.is_whole, plan.drafts, plan.kept = parts, is_whole, [], []
    plan.given = []
    return plan
