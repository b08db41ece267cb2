"""Gives everything in a gathered graph its place in one block, and writes it there.

A block holds, in order: the lists, the roots first; the structs that only pointers lead to; row
lengths; arrays and text; large arrays. Each step works on whole columns in NumPy.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes.errors import UnsupportedError
from saferes.structs import kinds, leaves, paths, values
from saferes.structs.block import NULL, Block, Bytes, Offsets, at_every_byte
from saferes.structs.ctype import Target
from saferes.structs.gather import Graph, Lists, Structs
from saferes.structs.image import Packed
from saferes.structs.kinds import Kind, Spec
from saferes.structs.layout import ctype_of
from saferes.structs.rebuild import GraphImage
from saferes.structs.schema import Schema, schema_of


def pack_graph(spec: Spec, value: Any, target: Target) -> Packed:
    """`value` is an instance of `spec`, or a list or tuple of them."""
    schema = schema_of(spec, target.dialect)
    is_list = isinstance(value, list | tuple)
    image = GraphImage(
        struct=schema.layout,
        count=len(value) if is_list else None,
        has_pointers=schema.has_pointers,
        block=Block(target),
        rules=schema.rules,
        schema=schema,
    )
    try:
        return _Packer(schema, value if is_list else [value], image).packed
    except (values.BadValueError, struct.error, OverflowError, AttributeError):
        # The fast loops keep no paths, so a slow walk finds the field.
        fault = paths.first_fault(spec, value)
        if fault is None:
            raise
    raise fault


class _Packer:
    def __init__(self, root: Schema, roots: Sequence[object], image: GraphImage) -> None:
        self.graph = graph = Graph(root, roots)
        self.block = block = image.block
        # Where structs lie by value, and where pointers do: each with numbers in a table.
        self.spots: dict[Spec, list[tuple[Offsets, Offsets]]] = defaultdict(list)
        self.pointers: list[tuple[Kind, Offsets, Offsets]] = []
        self.measures: list[tuple[kinds.Field, Kind, Offsets, Offsets]] = []
        self.writes: list[tuple[Offsets, NDArray[Any]]] = []

        for lists in graph.lists.values():
            self._place_lists(lists)
        for structs in graph.structs.values():
            self._place_structs(structs)
        for table in graph.leaves.values():
            table.place(block)
        length_pointers = [self._place_measure(*measure) for measure in self.measures]
        head: Bytes = np.zeros(block.nbytes, np.uint8)
        self.packed = Packed(image, head)
        for table in graph.leaves.values():
            self.packed.large += table.place_large(block)
            table.write(head)
        for offsets, column in self.writes:
            at_every_byte(head, column.dtype)[offsets] = column
        for slots, targets in filter(None, length_pointers):
            self.packed.add_pointers(slots, targets)
        for pointers in self.pointers:
            self._aim(*pointers)

    def _refer(self, kind: Kind, offsets: Offsets, numbers: Offsets) -> None:
        if not isinstance(kind, kinds.Embedded):
            self.pointers.append((kind, offsets, numbers))
        elif np.count_nonzero(numbers) == len(numbers):
            self.spots[kind.spec].append((offsets, numbers))
        else:
            raise values.BadValueError("an embedded struct is None")

    def _place_lists(self, table: Lists) -> None:
        item = ctype_of(table.kind.item, self.block.target.dialect)
        table.counts = np.frombuffer(table.lengths, np.int64)
        first = self.block.reserve(0, leaves.VIEW_ALIGNMENT)
        table.addresses = np.full(len(table.counts), NULL, np.int64)
        table.addresses[1:] = self.block.reserve_arrays(item, table.counts[1:], 1)
        numbers = np.frombuffer(table.items, np.int64)
        self._refer(table.kind.item, _evenly(first, len(numbers), item.size), numbers)

    def _place_structs(self, table: Structs) -> None:
        """A struct that lies in a list or in another struct is pointed to there, not copied."""
        schema, layout = table.schema, table.schema.layout
        records = np.frombuffer(table.records, schema.record)
        table.addresses = homes = np.full(len(records), NULL, np.int64)
        spots = self.spots.pop(schema.spec, [])
        for offsets, numbers in reversed(spots):  # The last write wins: that of the first spot.
            homes[numbers[::-1]] = offsets[::-1]
        loose = (homes == NULL).nonzero()[0][1:]
        if len(loose):
            start = self.block.reserve(len(loose) * layout.size, layout.alignment)
            homes[loose] = offsets = _evenly(start, len(loose), layout.size)
            spots.append((offsets, loose))
        if not spots:
            return
        offsets, numbers = spots[0]
        if len(spots) > 1:
            offsets, numbers = map(np.concatenate, zip(*spots, strict=True))
        self.writes.append((offsets, records["own"][numbers]))
        links = {}
        for reference in schema.references:
            columns = reference.columns
            slots = offsets[:, None] + _evenly(reference.offset, len(columns), reference.step)
            linked = records["links"][numbers, columns.start : columns.stop].ravel()
            links[reference.field.name] = (reference.kind, linked)
            self._refer(reference.kind, slots.ravel(), linked)
        for field in schema.spec.fields.values():
            if field.measure:
                kind, linked = links[field.measure.of]
                self.measures.append(
                    (field, kind, offsets + schema.members[field.name].offset, linked)
                )

    def _place_measure(
        self, field: kinds.Field, measured: Kind, slots: Offsets, numbers: Offsets
    ) -> tuple[Offsets, Offsets] | None:
        """Queue the lengths to be written. Row lengths also give the pointers to them."""
        table = self.graph.table(measured)
        assert not isinstance(table, Structs)
        if isinstance(field.kind, kinds.Number):
            self._write_counts(slots, table.counts[numbers], field.kind.dtype)
            return None
        assert isinstance(field.kind, kinds.Numbers) and isinstance(table, Lists)
        assert not isinstance(table.item_table, Structs)
        slots, numbers = slots[numbers != 0], numbers[numbers != 0]
        used, ranks = np.unique(numbers, return_inverse=True)
        counts = table.counts[used]
        total, dtype = int(counts.sum()), field.kind.item.dtype
        starts = counts.cumsum() - counts  # Of each list, among the rows of the lists used here.
        first_items = (table.counts.cumsum() - table.counts)[used]
        items = np.arange(total) + np.repeat(first_items - starts, counts)
        rows = np.frombuffer(table.items, np.int64)[items]
        start = self.block.reserve(total * dtype.itemsize, 16)
        offsets = _evenly(start, total, dtype.itemsize)
        self._write_counts(offsets, table.item_table.counts[rows], dtype)
        return slots, start + starts[ranks] * dtype.itemsize

    def _write_counts(self, offsets: Offsets, counts: Offsets, dtype: np.dtype[Any]) -> None:
        if len(counts):
            values.require_countable(dtype, int(counts.max()))
            self.writes.append((offsets, counts.astype(dtype)))

    def _aim(self, kind: Kind, slots: Offsets, numbers: Offsets) -> None:
        assert isinstance(kind, kinds.Link | kinds.Sized)
        table = self.graph.table(kind)
        targets = table.addresses[numbers]
        given = targets != NULL
        if np.count_nonzero(given) < len(given):
            if not kind.optional:
                raise values.BadValueError("a pointer is None")
            slots, targets, numbers = slots[given], targets[given], numbers[given]
        if not isinstance(table, leaves.Buffers):
            self.packed.add_pointers(slots, targets)
            return
        if len(slots) and not self.block.target.real_pointers:
            raise UnsupportedError(
                f"{self.packed.image.label} points to a Buffer, which needs real pointers, and "
                "this OpenCL device has no shared virtual memory. Make the field an NDArray, "
                "or pass the Buffer to the kernel as an argument of its own."
            )
        buffers = [table.values[number] for number in numbers.tolist()]
        self.packed.buffer_slots.update(zip(slots.tolist(), buffers, strict=True))


def _evenly(start: int, count: int, step: int) -> Offsets:
    return np.arange(start, start + count * step, step, dtype=np.int64)
