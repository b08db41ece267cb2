"""Packs a whole graph into a new block, and rebuilds one from a block as it is now."""

from __future__ import annotations

import gc
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from saferes.errors import ArgumentError, DeviceError
from saferes.native.tables import Column
from saferes.structs import paths
from saferes.structs.block import Bytes, FieldError, Offsets, PackedBlock
from saferes.structs.image import Packed, Setting, StructImage
from saferes.structs.packing.plan import Plan
from saferes.structs.packing.reading import BlockReading
from saferes.structs.packing.records import fill_blanks
from saferes.structs.packing.schema import Schema


@dataclass(eq=False, kw_only=True)
class GraphImage(StructImage):
    schema: Schema

    def unpack(self, data: Bytes, base: int) -> Any:
        # Nothing made here is garbage, yet looking for some would take most of the time.
        was_collecting = gc.isenabled()
        try:
            gc.disable()
            return self._rebuilt(BlockReading(self.block, data, base))
        finally:
            if was_collecting:
                gc.enable()

    def _rebuilt(self, reading: BlockReading) -> Any:
        pointee = self.schema.root if self.count is None else self.schema.roots
        root = pointee.read(reading, self.start, self.count or 0, None)
        try:
            fill_blanks(reading)
        except FieldError as error:
            node = reading.at_work
            steps = self._steps_to(root, lambda value: value is node) or [type(node).__name__]
            raise spoiled(steps, error) from None
        return root

    def path_into(self, data: Bytes, base: int, start: int, end: int) -> str | None:
        reading = BlockReading(self.block, data, base)
        with suppress(DeviceError):
            root = self._rebuilt(reading)
            there = {id(value) for offset, value in reading.arrays() if start <= offset <= end}
            if steps := self._steps_to(root, lambda value: id(value) in there):
                return paths.joined(steps)
        return None

    def _steps_to(self, root: object, is_wanted: Callable[[object], bool]) -> list[str] | None:
        return paths.steps_to(root, paths.root_name(self.struct.name), is_wanted)


def new_image(schema: Schema, count: int | None, block: PackedBlock) -> GraphImage:
    return GraphImage(
        struct=schema.layout,
        count=count,
        has_pointers=schema.has_pointers,
        block=block,
        rules=schema.rules,
        schema=schema,
    )


def spoiled(steps: list[str], error: FieldError) -> DeviceError:
    path = paths.joined([*steps, *reversed(error.steps)])
    return DeviceError(f"{path}: {error}. A kernel has overwritten it.")


def refused(steps: list[str], error: FieldError) -> ArgumentError:
    return ArgumentError(f"{paths.joined([*steps, *reversed(error.steps)])}: {error}")


def steps_to_fault(plan: Plan, is_start: Callable[[int], bool]) -> tuple[int, list[str]]:
    """An entry that the plan started from, and the steps from there to the one at work."""
    places = sorted(plan.filled(), key=itemgetter(1))
    slots: dict[int, int] = {}
    for link in range(plan.slots.count):
        slots.setdefault(plan.targets[link], plan.slots[link])
    entry, steps = plan.filling or 1, list[str]()
    while not is_start(entry) and (slot := slots.pop(entry, None)) is not None:
        entry, at = places[bisect_right(places, slot, key=itemgetter(1)) - 1]
        holder = plan.pointees[entry]
        steps += paths.steps_in(holder.item, not holder.is_struct, slot - at)[::-1]
    return entry, steps[::-1]


def pack_graph(schema: Schema, value: Any, is_list: bool, setting: Setting) -> Packed:
    plan = Plan(setting.gap if schema.has_pointers else 0, setting.view_alignment, setting.wrap)
    try:
        plan.run_from(value, schema.roots if is_list else schema.root)
    except FieldError as error:
        name = paths.root_name(schema.spec.name)
        _, steps = steps_to_fault(plan, lambda entry: entry == 1)
        raise refused([name, *steps], error) from None
    large = plan.place_leaves()
    head = np.frombuffer(plan.scratch.finish(), np.uint8)
    block = PackedBlock(setting.target, len(head), gap=plan.gap, tagged=plan.tagged)
    packed = Packed(new_image(schema, plan.counts[1] if is_list else None, block), head)
    offsets = _numbers(plan.offsets)
    for entry in large:
        pointee, count = plan.pointees[entry], plan.counts[entry]
        block.reserve(plan.gap, 1)
        offsets[entry] = start = block.reserve(count * pointee.size + plan.gap, plan.view_alignment)
        packed.large.append((start, partial(pointee.device_bytes, plan.contents[entry])))
    for pointee, entries in plan.arrays.items():
        starts, counts = offsets[_numbers(entries)], _numbers(plan.counts)[_numbers(entries)]
        block.note_arrays(pointee.item, starts, counts)
        if plan.gap:
            ends = starts + counts * pointee.size + pointee.ending
            block.guarded += zip(starts.tolist(), ends.tolist(), strict=True)
    block.shapes = {int(offsets[entry]): shape for entry, shape in plan.shapes.items()}
    for slot, entry in plan.forms.items():
        if offsets[entry] >= 0:
            block.forms[slot] = (int(offsets[entry]), plan.pointees[entry])
    if plan.slots.count:
        _add_pointers(plan, offsets, packed, setting)
    return packed


def _add_pointers(plan: Plan, offsets: Offsets, packed: Packed, setting: Setting) -> None:
    slots, entries = _numbers(plan.slots), _numbers(plan.targets)
    if offsets.min() < 0:
        setting.require_real_pointers(packed.image.label)
        outside = offsets[entries] < 0
        lent = [plan.contents[entry] for entry in entries[outside].tolist()]
        packed.image.block.lent = dict(zip(slots[outside].tolist(), lent, strict=True))
        slots, entries = slots[~outside], entries[~outside]
    packed.add_pointers(slots, offsets.take(entries, out=entries, mode="clip"))


def _numbers(column: Column) -> Offsets:
    return np.frombuffer(column.view(), np.int64)
