"""Checks that each array has the length that `counted_by` gives it."""

from __future__ import annotations

from functools import partial
from typing import Any

from saferes.native.tables import Column
from saferes.structs.block import FieldError, Lent, Rule, count_by, spelled
from saferes.structs.packing.arrays import InlineListCodec, ListPointee
from saferes.structs.packing.plan import Plan
from saferes.structs.packing.pointers import PointerCodec
from saferes.structs.packing.records import FieldCodec
from saferes.structs.values import BadValueError


class CountCheck:
    """A kernel would trust the count, so an array that disagrees with it is refused."""

    def __init__(self, fields: list[FieldCodec]) -> None:
        self.fields = fields

    def check(self, plan: Plan, owner: int, first_link: int) -> None:
        """The struct at `owner` was just filled, with the pointers from `first_link` on."""
        links = range(first_link, plan.slots.count)
        entries = {plan.slots[link] - owner: plan.targets[link] for link in links}
        for field in self.fields:
            assert field.measures is not None
            read = partial(_count_in, plan, owner, entries, field.measures.fields)
            for steps, slot, pointer in _pointers_in(field.codec, field.offset):
                try:
                    _check(plan, pointer, entries.get(slot, 0), field.measures.levels, read, 0)
                except FieldError as error:
                    error.steps += [*steps, "." + field.name]
                    raise


def _pointers_in(codec: Any, at: int) -> list[tuple[list[str], int, PointerCodec]]:
    if not isinstance(codec, InlineListCodec):
        return [([], at, codec)]
    return [
        ([*steps, f"[{index}]"], slot, pointer)
        for index in range(codec.count)
        for steps, slot, pointer in _pointers_in(codec.codec, at + index * codec.step)
    ]


def _check(
    plan: Plan, pointer: PointerCodec, entry: int, levels: tuple[Rule, ...], read: Any, row: int
) -> None:
    if not entry or not levels:
        return
    pointee, rule = plan.pointees[entry], levels[0]
    wanted, count = count_by(rule, partial(read, row)), pointer.length_of(plan, entry)
    if wanted not in (None, count):
        unit = "bytes" if pointer.counts_bytes else "elements"
        says = "must have" if isinstance(rule, int) else f"{spelled(rule)} is"
        raise BadValueError(f"it has {count:,} {unit}, and {says} {wanted:,}.")
    if levels[1:] and isinstance(pointee, ListPointee) and isinstance(pointee.codec, PointerCodec):
        for index in range(count):
            try:
                _check(plan, pointee.codec, plan.contents[entry][index], levels[1:], read, index)
            except FieldError as error:
                error.steps.append(f"[{index}]")
                raise


def _count_in(
    plan: Plan, owner: int, entries: dict[int, int], fields: dict[str, Any], row: int, name: str
) -> int:
    field = fields[name]
    if not field.by_row:
        data = plan.scratch.bytes_from(owner + field.offset, field.size)
        return int.from_bytes(data, "little", signed=field.is_signed)
    entry = entries.get(field.offset, 0)
    contents = plan.contents[entry]
    if row >= plan.counts[entry] or isinstance(contents, Lent):
        raise BadValueError(f"{name!r} must be a host array with the length of each row.")
    if isinstance(contents, bytes):
        return int.from_bytes(contents[row : row + 1], signed=field.is_signed)
    return int(contents[row] if isinstance(contents, Column) else contents.flat[row])
