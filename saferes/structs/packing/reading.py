"""One reading of a downloaded block, whose pointers are not trusted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from saferes.native.scratch import Cells
from saferes.native.tables import Column
from saferes.native.zeroed import Zeroed
from saferes.structs.block import NULL_POINTER, OUTSIDE, Bytes, PackedBlock

_FAR = 1 << 62


class BlockReading(Zeroed):
    """Each struct is made blank and filled in later, so no depth recurses."""

    def __init__(self, block: PackedBlock, data: Bytes, base: int) -> None:
        self.block, self.data, self.cells = block, data, Cells(data)
        self.end, self.has_lent = len(data), bool(block.lent)
        self.blanks: list[Any] = []  # A stack. Each struct is followed by its codec.
        self.blank_offsets = Column()
        self.at_work: Any = None
        self._base, self._has_real_pointers = base, block.target.real_pointers
        self._made: dict[Any, dict[Any, Any]] = {}
        self._measurers: dict[Any, Callable[[int, int | None], int]] = {}

    def need(self, offset: int, nbytes: int) -> None:
        """Those bytes are about to be read. Here they are all there."""

    def target_of(self, slot: int) -> int:
        word = self.cells.word(slot)
        if not word:
            return NULL_POINTER
        if not -_FAR < word < _FAR:
            return OUTSIDE
        offset = word - self._base if self._has_real_pointers else word + slot + 1
        return offset if 0 <= offset <= self.end else OUTSIDE

    def made(self, pointee: Any) -> dict[Any, Any]:
        """What was read of that kind, so that it is shared again."""
        made = self._made.get(pointee)
        if made is None:
            made = self._made[pointee] = {}
        return made

    def measure(self, pointee: Any, offset: int, length: int | None) -> int:
        measurer = self._measurers.get(pointee)
        if measurer is None:
            measurer = self._measurers[pointee] = self.block.measurer(pointee.item)
        return measurer(offset, length)

    def arrays(self) -> list[tuple[int, Any]]:
        """The lists, arrays and texts that were read, with their offsets."""
        tables = [made for pointee, made in self._made.items() if not pointee.is_struct]
        return [(key[0], value) for made in tables for key, value in made.items()]
