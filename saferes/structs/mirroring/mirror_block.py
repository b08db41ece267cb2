"""Answers what a download asks about a block from a mirror's tables, which are always current."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saferes.structs.block import Bytes, PackedBlock
from saferes.structs.ctype import CType, Target
from saferes.structs.mirroring.parts import Parts
from saferes.structs.packing.reading import BlockReading

_PAGE = 16 << 10


class MirrorBlock(PackedBlock):
    def __init__(self, target: Target, parts: Parts) -> None:
        super().__init__(target, lent=parts.lent, gap=parts.gap)
        self.parts = parts

    def finder(self, item: CType) -> Callable[[int], tuple[int, int]]:
        def find(offset: int) -> tuple[int, int]:
            piece = self.parts.piece_at(offset)
            if piece is None or piece.pointee.is_struct or piece.pointee.item != item:
                return -1, -1
            return piece.at, piece.at + piece.count * item.size

        return find

    def _given_shape(self, offset: int) -> tuple[int, ...] | None:
        piece = self.parts.piece_at(offset)
        return piece.shape if piece and piece.at == offset else None

    def form_at(self, slot: int, offset: int) -> Any:
        holder, piece = self.parts.piece_at(slot), self.parts.piece_at(offset)
        linked = holder.links.get(slot - holder.at) if holder and holder.links else None
        if linked is not None and linked.start() == offset:
            return linked.pointee
        return piece.pointee if piece and piece.at == offset else None

    def holds(self, offset: int, struct: Any) -> bool:
        return self.parts.struct_at(offset, struct) is not None

    def guarded_arrays(self) -> list[tuple[int, int]]:
        arrays = (piece for piece in self.parts.pieces if not piece.pointee.is_struct)
        return [(piece.at, piece.at + piece.nbytes()) for piece in arrays]


class PagedReading(BlockReading):
    """Downloads only what it needs, with `fetch(offset, out)`."""

    def __init__(self, block: PackedBlock, base: int, fetch: Callable[[int, Bytes], None]) -> None:
        super().__init__(block, np.empty(block.nbytes, np.uint8), base)
        self._fetch = fetch
        self._pages: set[int] = set()

    def need(self, offset: int, nbytes: int) -> None:
        pages = range(offset // _PAGE, -(-min(offset + nbytes, self.end) // _PAGE))
        if missing := [page for page in pages if page not in self._pages]:
            start = missing[0] * _PAGE
            self._fetch(start, self.data[start : (missing[-1] + 1) * _PAGE])
            self._pages.update(missing)
