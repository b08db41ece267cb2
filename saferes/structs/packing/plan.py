"""Walks a host graph without recursion, and gives each thing in it a place in one block.

Each distinct value that a pointer leads to is an *entry*, numbered from 1, the root. Lists are
filled before the structs that only pointers lead to, so that a struct that also lies in a list is
pointed to there. Arrays and text, the *leaves*, come last.
"""

from __future__ import annotations

from typing import Any

from saferes.native.scratch import Scratch
from saferes.native.signals import answer_signals
from saferes.native.tables import Column, IdentityTable
from saferes.native.zeroed import Zeroed
from saferes.structs.block import FEW, LARGE_BYTES, OUTSIDE, UNPLACED
from saferes.structs.ctype import CType
from saferes.structs.packing.claims import PointerClaim
from saferes.structs.packing.reading import BlockReading

_LOOSE = object()  # The contents of a struct that has a place of its own.


class Codec(Zeroed):
    """For what lies at one offset. `put` raises `BadValueError`, and `get` raises `StrayError`."""

    def put(self, plan: Plan, at: int, value: Any) -> int:
        """Gives the entry that a pointer leads to, or else 0."""
        raise NotImplementedError

    def get(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        raise NotImplementedError


class Pointee(Codec):
    """One form of what a pointer leads to."""

    item: CType
    size: int  # Of one item.
    alignment: int
    ending: int  # The bytes that follow the items: text has a NUL.
    is_struct: bool
    is_list: bool
    is_array: bool  # Of numbers. Then it has `device_bytes`.
    is_pointed_to: bool  # Whether the identity of a struct that lies by value matters.
    is_tagged: bool

    def enter(self, plan: Plan, value: Any) -> None:
        """Check a value that was not met before, and call one of the plan's `add` methods."""
        raise NotImplementedError

    def fill(self, plan: Plan, at: int, contents: Any) -> None:
        raise NotImplementedError

    def copy(self, plan: Plan, at: int, contents: Any, count: int) -> None:
        """A leaf has this in place of `fill`."""
        raise NotImplementedError

    def read(
        self, reading: BlockReading, offset: int, count: int, claim: PointerClaim | None
    ) -> Any:
        raise NotImplementedError


class Plan(Zeroed):
    """Without `__init__` it has only scratch memory, which is enough where there is no pointer."""

    scratch: Scratch
    is_graph: bool
    filling: int  # The entry at work.
    _leaf_bytes: int
    _next_list: int
    _last_kind: Pointee | None  # Of the last list or leaf, with its column of `arrays`.
    _last_entries: Column
    _stale_start: int  # A loose struct's bytes, while it is being written to its final place.
    _stale_end: int

    def __init__(self, gap: int, view_alignment: int, wrap: Any) -> None:
        self.scratch, self.wrap = Scratch(), wrap
        self.gap, self.view_alignment = gap, view_alignment
        self._identities, self.is_graph = IdentityTable(), True
        self.values, self.pointees = self._identities.firsts, self._identities.seconds
        self.contents: list[Any] = [None]
        self.offsets, self.counts = _column_for_none(), _column_for_none()
        self.slots, self.targets = Column(), Column()  # Of each pointer.
        self._left: list[tuple[int, int]] = []  # Loose structs that moved, and where they were.
        self.lists = Column()
        self.arrays: dict[Pointee, Column] = {}  # The entries of each kind of list and leaf.
        self.shapes: dict[int, tuple[int, ...]] = {}  # By entry.
        self.forms: dict[int, int] = {}  # The entry at each pointer that had a choice.
        self.tagged: set[tuple[int, Pointee]] = set()
        self._structs = Column()  # A stack: depth first is the order in which most were made.

    def meet(self, value: Any, pointee: Pointee) -> int:
        entry = self._identities.number(value, pointee)
        if entry == self.counts.count:
            pointee.enter(self, value)
        return entry

    def add_struct(self) -> None:
        self._structs.append(self.counts.count)
        self._add(None, UNPLACED, 1)

    def add_list(self, pointee: Pointee, contents: Any, count: int) -> None:
        self.lists.append(self.counts.count)
        rank = self._note_array(pointee)
        self._add(contents, self._reserve_items(pointee, count, rank), count)

    def add_leaf(self, pointee: Pointee, contents: Any, count: int) -> None:
        if count * pointee.size < LARGE_BYTES:
            self._leaf_bytes += count * pointee.size
        self._note_array(pointee)
        self._add(contents, UNPLACED, count)

    def _note_array(self, pointee: Pointee) -> int:
        """Gives how many of its kind came before."""
        if pointee is not self._last_kind:
            if pointee not in self.arrays:
                self.arrays[pointee] = Column()
            self._last_kind, self._last_entries = pointee, self.arrays[pointee]
        self._last_entries.append(self.counts.count)
        return self._last_entries.count - 1

    def add_lent(self, lent: Any, count: int) -> None:
        self._add(lent, OUTSIDE, count)

    def _add(self, contents: Any, offset: int, count: int) -> None:
        self.contents.append(contents)
        self.offsets.append(offset)
        self.counts.append(count)

    def link(self, slot: int, entry: int) -> None:
        self.slots.append(slot)
        self.targets.append(entry)

    def embed(self, struct: Pointee, at: int, value: Any) -> None:
        """A struct lies by value at `at`. Pointers lead to the first such place."""
        if not self.is_graph or not struct.is_pointed_to:
            struct.fill(self, at, value)
            return
        entry = self.meet(value, struct)
        home, start, end = self.offsets.get(entry), self._stale_start, self._stale_end
        if self.contents[entry] is _LOOSE and entry > 1:
            self.contents[entry] = None
            self._left.append((entry, home))
            self._stale_start, self._stale_end = home, home + struct.size
        if home == UNPLACED or self._stale_start <= home < self._stale_end:
            self.offsets.set(entry, at)
        struct.fill(self, at, value)
        self._stale_start, self._stale_end = start, end

    def reserve(self, nbytes: int, alignment: int) -> int:
        start = (self.scratch.size + alignment - 1) & -alignment
        self.scratch.extend(start + nbytes)
        return start

    def _reserve_items(self, pointee: Pointee, count: int, rank: int) -> int:
        """Even none have an address of their own."""
        alignment = pointee.alignment
        if rank < FEW and alignment < self.view_alignment:
            alignment = self.view_alignment
        if self.gap and self.scratch.size:
            self.reserve(self.gap, 1)
        nbytes = (count * pointee.size + pointee.ending) or pointee.alignment
        return self.reserve(nbytes + self.gap, alignment)

    def run_from(self, root: Any, pointee: Pointee) -> None:
        self.meet(root, pointee)
        self.run()

    def run(self) -> None:
        """Fill every list and struct."""
        while True:
            self.fill_lists()
            if not self._structs.count:
                return
            entry = self._structs.pop()
            if self.offsets.get(entry) == UNPLACED:
                self.fill_loose(entry, self.pointees[entry])

    def fill_lists(self) -> None:
        while self._next_list < self.lists.count:
            entry = self.lists.get(self._next_list)
            self._next_list += 1
            self.fill(entry, self.offsets.get(entry), self.contents[entry])

    def fill_loose(self, entry: int, struct: Pointee) -> None:
        at = self.reserve(struct.size, struct.alignment)
        self.offsets.set(entry, at)
        self.contents[entry] = _LOOSE
        self.fill(entry, at, self.values[entry])

    def fill(self, entry: int, at: int, contents: Any) -> None:
        if not entry & 255:
            answer_signals()
        self.filling = entry
        pointee = self.pointees[entry]
        pointee.fill(self, at, contents)

    def filled(self) -> list[tuple[int, int]]:
        """Each list and loose struct, with the offset that it was written at."""
        entries = [entry for entry, each in enumerate(self.contents) if each is _LOOSE]
        entries += [self.lists.get(index) for index in range(self._next_list)]
        return self._left + [(entry, self.offsets.get(entry)) for entry in entries]

    def place_leaves(self) -> list[int]:
        """Gives the entries that are too large to be copied on the host, and have no place yet."""
        large = []
        padding = min(self.counts.count, FEW * len(self.arrays)) * self.view_alignment
        self.scratch.expect(self.scratch.size + self._leaf_bytes + padding)
        for pointee, entries in self.arrays.items():
            for rank in range(0 if pointee.is_list else entries.count):
                if not rank & 255:
                    answer_signals()
                entry = entries.get(rank)
                count = self.counts.get(entry)
                if count * pointee.size >= LARGE_BYTES and pointee.is_array:
                    large.append(entry)
                else:
                    at = self._reserve_items(pointee, count, rank)
                    self.offsets.set(entry, at)
                    pointee.copy(self, at, self.contents[entry], count)
        return large


def _column_for_none() -> Column:
    column = Column()
    column.append(0)
    return column


def bytes_of(codec: Codec, size: int, value: Any) -> bytes:
    """For a codec without pointers."""
    plan = Plan.__new__(Plan)
    plan.scratch = Scratch()
    plan.scratch.extend(size)
    codec.put(plan, 0, value)
    return plan.scratch.bytes_from(0, size)
