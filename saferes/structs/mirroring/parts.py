"""Which host object lies where in a mirror's block, and which pointers lead to it."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from typing import Any

from saferes.native.zeroed import Zeroed
from saferes.structs.block import FEW, Lent
from saferes.structs.packing.plan import Pointee

_FEW_DOUBTS = 16  # With more, searches to the root share their work.


class Part(Zeroed):
    """A struct that lies by value in a piece."""

    value: Any  # None once no host object stands for it.
    pointee: Pointee
    piece: Piece
    offset: int  # In the piece.
    pointers: int  # How many links lead to it.

    def start(self) -> int:
        return self.piece.at + self.offset

    def is_adrift(self) -> bool:
        """Whether only a pointer to something else in its piece keeps it."""
        return not (self.pointers or self.piece.pointers or self.piece.index == 0)


class Piece(Part):
    """A struct, list, array or text with a range of the block to itself."""

    at: int
    room: int
    count: int
    index: int  # In the order of the block.
    shape: tuple[int, ...] | None
    inner: dict[tuple[int, Pointee], Part] | None
    # By offset: where each pointer led when it was last pushed or pulled. None is out of the block.
    links: dict[int, Part | None] | None
    referrers: dict[Piece, int] | None

    def nbytes(self) -> int:
        return self.count * self.pointee.size + self.pointee.ending

    def add_inner(self, part: Part) -> None:
        if self.inner is None:
            self.inner = {}
        self.inner[part.offset, part.pointee] = part


# A piece that may no longer be reached, and the one that has stopped leading to it.
Doubt = tuple[Piece, "Piece | None"]


def new_part(piece: Piece, offset: int, pointee: Pointee, value: Any) -> Part:
    part = Part.__new__(Part)
    part.piece, part.offset, part.pointee, part.value = piece, offset, pointee, value
    return part


class Parts(Zeroed):
    """New pieces go at `top`. One that is dropped stays until the block is compacted, since a
    kernel may have stored a pointer to it.
    """

    root: Piece
    top: int
    lent_changed: bool

    def __init__(self, gap: int = 0, view_alignment: int = 1) -> None:
        self.gap, self.view_alignment = gap, view_alignment
        self.pieces: list[Piece] = []
        self.starts: list[int] = []
        self.lent: dict[int, Lent] = {}  # By the pointer's offset in the block.
        self.aligned: dict[Pointee, int] = {}  # How many arrays were aligned for views.
        self._first: dict[int, Part] = {}  # By the id of the value.
        self._others: dict[int, dict[Part, None]] = {}

    def allot(self, top: int, pointee: Pointee) -> int:
        """The start of a piece that follows `top`."""
        alignment = pointee.alignment
        if not pointee.is_struct:
            count = self.aligned.get(pointee, 0)
            if count < FEW:
                self.aligned[pointee] = count + 1
                alignment = max(alignment, self.view_alignment)
            if top:
                top += self.gap
        return (top + alignment - 1) & -alignment

    def end_of(self, piece: Piece, room: int) -> int:
        """A spare byte tells a pointer to the end of an array from one to the next piece."""
        return room if piece.pointee.is_struct else room + max(self.gap, 1)

    def piece_at(self, offset: int) -> Piece | None:
        piece = self.pieces[bisect_right(self.starts, offset) - 1]
        is_end = offset == piece.at + piece.room and not piece.pointee.is_struct
        return piece if piece.at <= offset < piece.at + piece.room or is_end else None

    def struct_at(self, offset: int, struct: Pointee) -> Part | None:
        piece = self.piece_at(offset)
        if piece is None or (piece.at == offset and piece.pointee is struct):
            return piece
        return None if piece.inner is None else piece.inner.get((offset - piece.at, struct))

    def all_of(self, value: Any) -> list[Part]:
        first = self._first.get(id(value))
        if first is None:
            return []
        return [first, *self._others.get(id(value), ())] if self._others else [first]

    def is_repeated(self, value: Any) -> bool:
        return id(value) in self._others

    def home(self, value: Any, pointee: Pointee, gone: set[Part] | None) -> Part | None:
        """Where pointers to it lead, once the parts `gone` are."""
        part = self._first.get(id(value))
        if part is None or (part.pointee is pointee and (gone is None or part not in gone)):
            return part
        for part in self._others.get(id(value), ()):
            if part.pointee is pointee and (gone is None or part not in gone):
                return part
        return None

    def remember(self, part: Part, value: Any) -> None:
        part.value = value
        if self._first.setdefault(id(value), part) is not part:
            self._others.setdefault(id(value), {})[part] = None

    def promote(self, part: Part) -> None:
        """Make it the home of its value."""
        key = id(part.value)
        first, self._first[key] = self._first[key], part
        if first is not part:
            del self._others[key][part]
            self._others[key][first] = None

    def forget(self, part: Part) -> None:
        if part.value is None:
            return
        key, others = id(part.value), self._others.get(id(part.value))
        if others is None:
            del self._first[key]
        else:
            leaving = part
            if self._first[key] is part:
                leaving = self._first[key] = next(iter(others))
            del others[leaving]
            if not others:
                del self._others[key]
        part.value = None

    def link(self, holder: Piece, slot: int, target: Part, doubted: list[Doubt]) -> None:
        if holder.links is not None and holder.links.get(slot) is target:
            return
        self.unlink(holder, slot, doubted)
        _links_of(holder)[slot] = target
        target.pointers += 1
        piece = target.piece
        if piece.referrers is None:
            piece.referrers = {}
        piece.referrers[holder] = piece.referrers.get(holder, 0) + 1

    def lend(self, holder: Piece, slot: int, lent: Lent, doubted: list[Doubt]) -> None:
        earlier = self.lent.get(holder.at + slot)
        if earlier is None or earlier.record is not lent.record or earlier.address != lent.address:
            self.unlink(holder, slot, doubted)
            _links_of(holder)[slot] = None
            self.lent[holder.at + slot], self.lent_changed = lent, True

    def unlink(self, holder: Piece, slot: int, doubted: list[Doubt]) -> None:
        if holder.links is None or slot not in holder.links:
            return
        target = holder.links.pop(slot)
        if target is None:
            del self.lent[holder.at + slot]
            self.lent_changed = True
            return
        target.pointers -= 1
        referrers = target.piece.referrers
        assert referrers is not None
        referrers[holder] -= 1
        if not referrers[holder]:
            del referrers[holder]
            doubted.append((target.piece, holder))

    def drop(self, piece: Piece, doubted: list[Doubt]) -> None:
        self.forget(piece)
        if piece.inner is not None:
            for part in piece.inner.values():
                self.forget(part)
        for slot in list(piece.links or ()):
            self.unlink(piece, slot, doubted)

    def drop_unreached(self, doubted: list[Doubt]) -> list[Piece]:
        """A piece that its old holder still leads to needs no search as far as the root: if that
        holder goes too, the doubt comes up again.
        """
        reached, exits = {self.root}, dict[Piece, list[Doubt]]()
        is_few, passed_on = len(doubted) <= _FEW_DOUBTS, set()
        while doubted:
            piece, holder = doubted.pop()
            if not is_few or holder in exits:
                holder = None
            if piece in reached or piece is holder:
                continue
            if piece not in exits:
                seen: dict[Piece, Piece | None] = {}
                way = _way_back(piece, reached, holder, seen)
                if way:
                    reached.update(way if way[0] in reached else ())
                    continue
                lost: list[Doubt] = []
                for each in seen:
                    exits[each] = lost
                    self.drop(each, lost)
            if (id(exits[piece]), holder) not in passed_on:
                passed_on.add((id(exits[piece]), holder))
                for target, _ in exits[piece]:
                    doubted.append((target, holder))
        return list(exits)

    def way_to(self, piece: Piece) -> list[Piece]:
        """From the root, by links. It is empty if there is none."""
        return [piece] if piece is self.root else _way_back(piece, {self.root}, None, {})


def _links_of(piece: Piece) -> dict[int, Part | None]:
    if piece.links is None:
        piece.links = {}
    return piece.links


def _way_back(
    piece: Piece, goals: set[Piece], other_goal: Piece | None, seen: dict[Piece, Piece | None]
) -> list[Piece]:
    """From a goal to `piece`. Each piece gives one referrer in turn, as it may have a million."""
    seen[piece] = None
    untried = deque([(piece, iter(piece.referrers or ()))])
    while untried:
        turn = untried.popleft()
        holder = next(turn[1], None)
        if holder is None:
            continue
        if holder not in seen:
            seen[holder] = turn[0]
            if holder in goals or holder is other_goal:
                way = []
                while holder is not None:
                    way.append(holder)
                    holder = seen[holder]
                return way
            untried.append((holder, iter(holder.referrers or ())))
        untried.append(turn)
    return []
