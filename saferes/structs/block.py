"""What is known about a packed block, and how to follow its pointers without trusting them."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from saferes.structs.ctype import CType, Struct, Target, alignment_of

Offsets: TypeAlias = NDArray[np.int64]
Bytes: TypeAlias = NDArray[np.uint8]

# In place of an offset.
NULL_POINTER = UNPLACED = -1
OUTSIDE = -2

LARGE_BYTES = 4 << 20  # From here on, a copy of its own is cheaper than one more on the host.
VIEW_ALIGNMENT = 128  # The least that a Buffer view needs without shared virtual memory.
GUARD = b"\xa5"  # What debug=True fills the guard zones of arrays with.
FEW = 32  # Up to this many arrays of one type are worth that padding.


class Lent(NamedTuple):
    """Memory outside the block that a pointer was given."""

    given: Any  # Perhaps another library's array, or a bare address.
    memory: Any  # The Buffer or DeviceStruct for it.
    address: int
    record: Any  # What `memory` was at that time, since a mirror moves.


def lent_from(given: Any, memory: Any, address: int) -> Lent:
    return Lent(given, memory, address, getattr(memory, "_record", None))


@dataclass(frozen=True)
class Formula:
    """A length that is a sum of products, of constants and fields: `rows * cols`, or `rows + 1`."""

    terms: tuple[tuple[int | str, ...], ...]


# How many elements a pointer leads to: a constant; the name of the field that counts them or, for
# the rows of a table, that points to their counts; a formula; or None for as many as were uploaded.
Rule: TypeAlias = int | str | Formula | None
# For each pointer member, a rule for each level of indirection.
Rules: TypeAlias = dict[tuple[Struct, str], tuple[Rule, ...]]


def terms_of(rule: Rule) -> tuple[tuple[int | str, ...], ...]:
    if rule is None:
        return ()
    return rule.terms if isinstance(rule, Formula) else ((rule,),)


def spelled(rule: Rule, factor: Callable[[int | str], str] = str) -> str:
    return " + ".join(" * ".join(map(factor, term)) for term in terms_of(rule))


def fields_in(rule: Rule) -> list[str]:
    return [factor for term in terms_of(rule) for factor in term if isinstance(factor, str)]


def count_by(rule: Rule, read_field: Callable[[str], int]) -> int | None:
    if isinstance(rule, Formula):
        return sum(
            math.prod(each if isinstance(each, int) else read_field(each) for each in term)
            for term in rule.terms
        )
    if isinstance(rule, str):
        return read_field(rule)
    return rule if isinstance(rule, int) else None


class FieldError(Exception):
    """It gathers the steps to its field on the way out, the last first. No user sees one."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.steps: list[str] = []


class StrayError(FieldError):
    """A pointer, a length or a tag that cannot be followed."""


@dataclass
class PackedBlock:
    """The size of a block, and where its arrays were put."""

    target: Target
    nbytes: int = 0
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)  # Unless one-dimensional.
    lent: dict[int, Lent] = field(default_factory=dict)  # By the offset of the pointer.
    # For a pointer that could have been given something else: where it led, and to what.
    forms: dict[int, tuple[int, Any]] = field(default_factory=dict)
    gap: int = 0  # The size of the guard zone on each side of an array.
    guarded: list[tuple[int, int]] = field(default_factory=list)
    tagged: set[tuple[int, Any]] = field(default_factory=set)  # The structs that a tag may name.
    _arrays: dict[CType, list[tuple[Offsets, Offsets]]] = field(default_factory=dict)
    _sorted: dict[CType, tuple[list[int], list[int]]] = field(default_factory=dict)

    def reserve(self, nbytes: int, alignment: int) -> int:
        start = self.nbytes + -self.nbytes % alignment
        self.nbytes = start + nbytes
        return start

    def note_arrays(self, item: CType, starts: Offsets, counts: Offsets) -> None:
        self._arrays.setdefault(item, []).append((starts, counts))

    def encode(self, slots: Offsets, targets: Offsets, base: int) -> NDArray[Any]:
        """The 64-bit words that make the pointers at `slots` lead to `targets`."""
        if self.target.real_pointers:
            return targets.view(np.uint64) + np.uint64(base)
        return (targets - slots - 1).view(np.uint64)

    def decode(self, word: int, slot: int, base: int) -> int:
        """Where the pointer at `slot`, which is not null, leads. It may be anywhere."""
        return (word - base if self.target.real_pointers else word + slot + 1) % (1 << 64)

    def require_room(self, offset: int, item: CType, count: int, alignment: int = 1) -> None:
        if offset > self.nbytes or (count == 1 and offset + item.size > self.nbytes):
            raise StrayError("the pointer leads outside the struct's block")
        if offset % alignment:
            raise StrayError(f"the pointer is not aligned to {alignment} bytes")
        if count < 0 or offset + count * item.size > self.nbytes:
            raise StrayError(f"its length, {count}, leads outside the struct's block")

    def measurer(self, item: CType) -> Callable[[int, int | None], int]:
        """Checks so many `item`s at an offset. A count of None is the rest of the array there."""
        find = self.finder(item)
        alignment = alignment_of(item, self.target.dialect)

        def measure(offset: int, count: int | None) -> int:
            self.require_room(offset, item, count or 0, alignment)
            start, end = find(offset)
            if offset > end:
                if count is None:
                    raise StrayError("the pointer leads to no uploaded array, and has no length")
                return count
            rest = (end - offset) // item.size
            if count is None:
                return rest
            if count > rest and (rest or offset == start):
                raise StrayError(f"its length, {count}, runs past the {rest} elements there")
            return count

        return measure

    def finder(self, item: CType) -> Callable[[int], tuple[int, int]]:
        """Gives the start and end of the last array of `item` that begins by an offset, or -1."""
        starts, ends = self._extents(item)

        def find(offset: int) -> tuple[int, int]:
            index = bisect_right(starts, offset) - 1
            return (starts[index], ends[index]) if index >= 0 else (-1, -1)

        return find

    def shape_at(self, offset: int, count: int) -> tuple[int, ...]:
        """The shape that was uploaded, as long as the array is still whole."""
        shape = self._given_shape(offset)
        return shape if shape is not None and math.prod(shape) == count else (count,)

    def _given_shape(self, offset: int) -> tuple[int, ...] | None:
        return self.shapes.get(offset)

    def form_at(self, slot: int, offset: int) -> Any:
        """The `Pointee` that the pointer at `slot`, or else another, was given for `offset`."""
        target, form = self.forms.get(slot, (None, None))
        return form if target == offset else self._forms_by_target.get(offset)

    @cached_property
    def _forms_by_target(self) -> dict[int, Any]:
        return dict(self.forms.values())

    def guarded_arrays(self) -> list[tuple[int, int]]:
        """The start and end of each array that has guard zones."""
        return self.guarded

    def holds(self, offset: int, struct: Any) -> bool:
        """Whether a struct of that codec was put there."""
        return (offset, struct) in self.tagged

    def _extents(self, item: CType) -> tuple[list[int], list[int]]:
        found = self._sorted.get(item)
        if found is None:
            found = ([], [])
            if item in self._arrays:
                starts, counts = map(np.concatenate, zip(*self._arrays[item], strict=True))
                order = starts.argsort()
                found = (starts[order].tolist(), (starts + counts * item.size)[order].tolist())
            self._sorted[item] = found
        return found


def at_every_byte(data: Bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A view whose item `i` is the `dtype` at byte `i`, to read or write many fields at once."""
    return np.ndarray((max(len(data) - dtype.itemsize + 1, 0),), dtype, data.data, strides=(1,))
