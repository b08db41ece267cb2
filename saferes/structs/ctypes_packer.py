"""Packs `ctypes.Structure` graphs, and gives them back.

ctypes objects have no identity, so this goes by addresses: it finds the memory that the pointers
reach, joins what overlaps, and moves it. Sharing, cycles and interior pointers follow from that.
"""

from __future__ import annotations

import ctypes
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from saferes.errors import ArgumentError, DeviceError
from saferes.structs.block import (
    FEW,
    LARGE_BYTES,
    Bytes,
    Offsets,
    PackedBlock,
    StrayError,
    at_every_byte,
)
from saferes.structs.ctype import CHAR, Array, contains_pointers
from saferes.structs.ctypes_layout import ctypes_layout
from saferes.structs.ctypes_walk import AddressRange, BlockWalk, HostWalk
from saferes.structs.host_memory import HostMemory, Ranges
from saferes.structs.image import Packed, Setting, StructImage
from saferes.structs.lengths import Lengths, rules_from
from saferes.structs.paths import root_name, spell

_ALIGNMENT = 16

# A start and an end on the host, and an offset in the block.
Move: TypeAlias = tuple[int, int, int]


def pack_ctypes(cls: type, value: Any, setting: Setting, lengths: Lengths | None) -> Packed:
    layout = ctypes_layout(cls)
    name, is_list = root_name(layout.name), isinstance(value, list | tuple)
    if isinstance(value, ctypes._Pointer):
        try:
            value = value.contents
            HostMemory([value]).require(ctypes.addressof(value), layout.size)
        except (StrayError, ValueError):
            raise ArgumentError(f"{name}: the pointer is null, or leads to no struct.") from None
    roots = list(value) if is_list else [value]
    for index, root in enumerate(roots if is_list else ()):
        if not isinstance(root, cls) or ctypes.sizeof(root) != layout.size:  # type: ignore[arg-type]
            raise ArgumentError(
                f"{name}[{index}]: expected {layout.name}, got {type(root).__name__}."
            )
    count = None if isinstance(value, ctypes.Structure) else len(value)
    image = CtypesImage(
        struct=layout,
        count=count,
        has_pointers=contains_pointers(layout),
        block=PackedBlock(setting.target, gap=setting.gap),
        rules=rules_from(lengths, layout),
        cls=cls,
        is_list=is_list,
    )
    walk = HostWalk(image.rules, HostMemory(roots), setting.buffer_at)
    spans = [(ctypes.addressof(root), ctypes.sizeof(root)) for root in roots]
    for index, (address, nbytes) in enumerate(spans):
        step = f"{name}[{index}]" if is_list else name
        whole = Array(layout, len(value), nbytes) if isinstance(value, ctypes.Array) else layout
        walk.pending.append((whole, address, (None, step)))
    try:
        walk.run()
    except StrayError as error:
        raise ArgumentError(f"{spell(walk.trail)}: {error}.") from None
    return _Mover(image, spans, walk, roots, setting.view_alignment).packed


@dataclass(eq=False, kw_only=True)
class CtypesImage(StructImage):
    cls: Any
    is_list: bool

    def unpack(self, data: Bytes, base: int) -> Any:
        """The result lies in `data`, which it keeps alive, and so does all that it points to."""
        count, walk = self.count, self._walk(data, base)
        try:
            walk.run()
        except StrayError as error:
            raise DeviceError(
                f"{spell(walk.trail)}: {error}. A kernel has overwritten it."
            ) from None
        slots, targets = _column(list(walk.spans)), _column([at for at, _ in walk.spans.values()])
        at_every_byte(data, np.dtype(np.int64))[slots] = targets + data.ctypes.data
        root = (self.cls if count is None else self.cls * count).from_buffer(data, self.start)
        return list(root) if self.is_list and count is not None else root

    def path_into(self, data: Bytes, base: int, start: int, end: int) -> str | None:
        walk = self._walk(data, base)
        with suppress(StrayError):
            walk.run()
        there = (slot for slot, (at, _) in walk.spans.items() if start <= at <= end)
        return next((spell(walk.trails[slot]) for slot in there), None)

    def _walk(self, data: Bytes, base: int) -> BlockWalk:
        layout, count = self.struct, self.count
        walk = BlockWalk(self.block, self.rules, data, base)
        whole = layout if count is None else Array(layout, count, count * layout.size)
        walk.pending.append((whole, self.start, (None, root_name(layout.name))))
        return walk


class _Mover:
    """Lays out the roots, then the rest of what a walk found, and aims the pointers."""

    def __init__(
        self,
        image: StructImage,
        roots: list[AddressRange],
        walk: HostWalk,
        owners: object,
        view_alignment: int,
    ) -> None:
        self.view_alignment = view_alignment
        self.block = block = image.block
        self.slots = sorted([*walk.spans, *walk.lent])
        self.roots = sorted(self._place_roots(roots))
        self.nowhere = block.reserve(1, _ALIGNMENT) if walk.spans or not block.nbytes else 0
        outer = (span for span in set(walk.spans.values()) if _offset_in(self.roots, *span) is None)
        joined = Ranges((address, address + nbytes) for address, nbytes in outer if nbytes)
        ranges = list(zip(joined.starts, joined.ends, strict=True))
        self.is_roomy = len(ranges) <= FEW
        small = [self._place(*each) for each in ranges if not self._is_large(*each)]
        self.packed = packed = Packed(image, np.zeros(block.nbytes, np.uint8))
        large = [self._place(*each) for each in ranges if self._is_large(*each)]
        self.others = sorted(small + large)

        slots, targets = [], []
        for start, end, offset in self.roots + small:
            ctypes.memmove(packed.head.ctypes.data + offset, start, end - start)
            for slot in self._slots_in(start, end):
                if slot in walk.lent:
                    block.lent[slot - start + offset] = walk.lent[slot]
                else:
                    slots.append(slot - start + offset)
                    targets.append(self._moved(*walk.spans[slot]))
        packed.add_pointers(_column(slots), _column(targets))
        packed.large = [(move[2], partial(_host_bytes, *move[:2], owners)) for move in large]
        texts = [self._moved(address, length + 1) for address, length in walk.texts.items()]
        block.note_arrays(CHAR, _column(texts), _column(list(walk.texts.values())))

    def _place_roots(self, roots: list[AddressRange]) -> list[Move]:
        moves: list[Move] = []
        for address, nbytes in roots:
            start, offset = address, self.block.reserve(nbytes, 1)
            if moves and moves[-1][1] == address:  # Neighbours on the host stay one array.
                start, _, offset = moves.pop()
            moves.append((start, address + nbytes, offset))
        return moves

    def _place(self, start: int, end: int) -> Move:
        skew = start % _ALIGNMENT  # Keeping it keeps the alignment of everything inside.
        is_viewable = self.is_roomy or end - start >= self.view_alignment
        alignment = self.view_alignment if is_viewable else _ALIGNMENT
        block = self.block
        block.reserve(block.gap, 1)
        offset = block.reserve(skew + end - start + block.gap, alignment) + skew
        if block.gap:
            block.guarded.append((offset, offset + end - start))
        return start, end, offset

    def _slots_in(self, start: int, end: int) -> list[int]:
        return self.slots[bisect_left(self.slots, start) : bisect_left(self.slots, end)]

    def _is_large(self, start: int, end: int) -> bool:
        return end - start >= LARGE_BYTES and not self._slots_in(start, end)

    def _moved(self, address: int, nbytes: int) -> int:
        for moves in (self.roots, self.others):
            if nbytes and (offset := _offset_in(moves, address, nbytes)) is not None:
                return offset
        return self.nowhere  # An empty array needs only an address that is not null.


def _offset_in(moves: list[Move], address: int, nbytes: int) -> int | None:
    index = bisect_left(moves, (address + 1,)) - 1
    if index < 0 or address + nbytes > moves[index][1]:
        return None
    return moves[index][2] + address - moves[index][0]


def _host_bytes(start: int, end: int, owners: object) -> Bytes:
    memory: Any = (ctypes.c_uint8 * (end - start)).from_address(start)
    memory.owners = owners
    return np.frombuffer(memory, np.uint8)


def _column(numbers: list[int]) -> Offsets:
    return np.array(numbers, np.int64)
