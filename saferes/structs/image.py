"""The results of packing: the bytes to copy, and what stays behind to read them back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from saferes.errors import UnsupportedError
from saferes.structs.block import (
    GUARD,
    VIEW_ALIGNMENT,
    Bytes,
    Offsets,
    PackedBlock,
    Rules,
    at_every_byte,
)
from saferes.structs.ctype import Struct, Target
from saferes.structs.locate import ByteReader, Location, locate

_WORD = np.dtype(np.uint64)


@dataclass(frozen=True)
class Setting:
    """What a session adds to the packing of structs."""

    target: Target
    gap: int = 0  # The bytes to leave free on each side of an array, for guard zones.
    wrap: Callable[[Any], Any] | None = None  # Gives a Buffer for another library's array.
    # Gives a Buffer that begins at an address, or None if that is no device memory.
    buffer_at: Callable[[int], Any] | None = None
    view_alignment: int = VIEW_ALIGNMENT  # Where an array must start for a kernel to take it alone.

    def require_real_pointers(self, label: str) -> None:
        if not self.target.real_pointers:
            raise UnsupportedError(
                f"{label} points to a Buffer or a DeviceStruct, which needs real pointers, and "
                "this OpenCL device has no shared virtual memory. Give the field host data, "
                "or pass that memory to the kernel as an argument of its own."
            )


@dataclass(eq=False, kw_only=True)
class StructImage(ABC):
    """Describes a block on a device. Only a mirror's keeps the host's objects."""

    struct: Struct
    count: int | None  # None for one struct, else the length of the list.
    has_pointers: bool
    block: PackedBlock
    rules: Rules
    start: int = 0  # Of the first struct. Only part of a list has another.
    root_is_pointed_to: bool = False

    @property
    def label(self) -> str:
        return self.struct.name if self.count is None else f"list[{self.struct.name}]"

    @abstractmethod
    def unpack(self, data: Bytes, base: int) -> Any:
        """Rebuild host objects from the whole block. Their arrays are views of `data`.

        Raises `DeviceError`, naming the field, for a pointer or a length that leads astray.
        """

    @abstractmethod
    def path_into(self, data: Bytes, base: int, start: int, end: int) -> str | None:
        """The path of a pointer that leads to those bytes of the block, if one can be found."""

    def locate(self, path: str, read: ByteReader, base: int) -> Location:
        """The offset, shape and dtype of plain data, by the pointers as they are now."""
        root = (self.struct, self.count, self.start)
        return locate(path, root, self.block, self.rules, read, base)


@dataclass(eq=False)
class Packed:
    """A checked value, ready to be copied once its block has an address."""

    image: StructImage
    head: Bytes  # The block up to its large arrays, with null pointers.
    pointers: list[tuple[Offsets, Offsets]] = field(default_factory=list)  # Slots and targets.
    large: list[tuple[int, Callable[[], Bytes]]] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return self.image.block.nbytes

    def add_pointers(self, slots: Offsets, targets: Offsets) -> None:
        """Make the pointers at `slots` lead to the offsets `targets`. None may be null."""
        if len(slots):
            self.pointers.append((slots, targets))
            roots = 1 if self.image.count is None else self.image.count
            self.image.root_is_pointed_to |= int(targets.min()) < roots * self.image.struct.size

    @property
    def root_bytes(self) -> bytes:
        """Its pointers, if any, are right only after `pieces` has begun."""
        return self.head[: self.image.struct.size].tobytes()

    def pieces(self, base: int) -> Iterator[tuple[int, Bytes]]:
        """Offsets and bytes to copy into the block at `base`. The first begins with the root."""
        if self.image.has_pointers:
            words = at_every_byte(self.head, _WORD)
            for slots, targets in self.pointers:
                words[slots] = self.image.block.encode(slots, targets, base)
            for slot, lent in self.image.block.lent.items():
                words[slot] = lent.address
        gap, beyond = self.image.block.gap, []
        for start, end in self.image.block.guarded_arrays():
            for zone in (start - gap, end) if start else (end,):
                self.head[zone : zone + gap] = GUARD[0]
                beyond += [zone] * (zone + gap > len(self.head))
        yield 0, self.head
        for zone in beyond:
            yield zone, np.full(gap, GUARD[0], np.uint8)
        for offset, produce in self.large:
            yield offset, produce()
