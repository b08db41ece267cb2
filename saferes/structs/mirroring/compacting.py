"""Lays a mirror's pieces out anew, without those that nothing leads to."""

from __future__ import annotations

import numpy as np

from saferes.structs.block import GUARD, LARGE_BYTES, NULL_POINTER, Bytes, at_every_byte
from saferes.structs.mirroring.parts import Parts, Piece
from saferes.structs.mirroring.tracing import pointers_of
from saferes.structs.packing.reading import BlockReading

_LEAST_SPARE = 64 << 10
_ASTRAY = 1 << 62  # A pointer that led nowhere must not come to lead somewhere.


def capacity_for(pieces: list[Piece], top: int) -> int:
    """So much is spare that compacting costs a fixed share of what is pushed."""
    large = sum(piece.room for piece in pieces if piece.room >= LARGE_BYTES)
    return top + max(_LEAST_SPARE, (top - large) // 2 + large // 16)


class Compaction:
    """It follows the pointers on the device too, so what kernels linked stays."""

    def __init__(self, parts: Parts, reading: BlockReading, root_room: int) -> None:
        self.parts, self.reading = parts, reading
        self.root_room = max(root_room, parts.root.room)
        # Each pointer into the block: its piece and offset there, and those of its target.
        self.pointers: list[tuple[Piece, int, Piece | None, int]] = []
        self.kept = sorted(self._reached(), key=lambda piece: piece.index)
        self.starts: dict[Piece, int] = {}
        self.top = 0
        parts.aligned.clear()
        for piece in self.kept:
            self.starts[piece] = start = parts.allot(self.top, piece.pointee)
            room = self.root_room if piece is parts.root else piece.room
            self.top = start + parts.end_of(piece, room)

    def _reached(self) -> set[Piece]:
        parts, reading = self.parts, self.reading
        pending, reached = [parts.root], {parts.root}
        for piece in pending:
            found = [part.piece for part in (piece.links or {}).values() if part is not None]
            for slot, _ in pointers_of(piece):
                offset = reading.target_of(piece.at + slot)
                if 0 <= offset < reading.end and (target := parts.piece_at(offset)):
                    self.pointers.append((piece, slot, target, offset - target.at))
                    found.append(target)
                elif offset != NULL_POINTER and not self._may_be_lent(offset):
                    self.pointers.append((piece, slot, None, 0))
            for target in found:
                if target not in reached:
                    reached.add(target)
                    pending.append(target)
        return reached

    def _may_be_lent(self, offset: int) -> bool:
        return self.reading.block.target.real_pointers and not 0 <= offset < self.reading.end

    def image(self, base: int) -> Bytes:
        """The new block, if it is to lie at `base`."""
        old, gap = self.reading.data, self.parts.gap
        data = np.zeros(self.top, np.uint8)
        for piece, start in self.starts.items():
            end = start + piece.nbytes()
            if gap and not piece.pointee.is_struct:
                data[max(start - gap, 0) : end + gap] = GUARD[0]
            data[start:end] = old[piece.at : piece.at + end - start]
        slots, targets = np.empty((2, len(self.pointers)), np.int64)
        slots[:] = [self.starts[piece] + offset for piece, offset, _, _ in self.pointers]
        targets[:] = [
            _ASTRAY if to is None else self.starts[to] + inset for _, _, to, inset in self.pointers
        ]
        words = self.reading.block.encode(slots, targets, base)
        at_every_byte(data, words.dtype)[slots] = words
        return data

    def commit(self) -> None:
        parts = self.parts
        for piece in parts.pieces:
            if piece not in self.starts:
                parts.drop(piece, [])
        lent = {}
        for index, (piece, start) in enumerate(self.starts.items()):
            for slot, target in (piece.links or {}).items():
                if target is None:
                    lent[start + slot] = parts.lent[piece.at + slot]
            piece.at, piece.index = start, index
        parts.lent.clear()
        parts.lent.update(lent)
        parts.pieces, parts.starts, parts.top = self.kept, list(self.starts.values()), self.top
        parts.root.room = self.root_room
