"""Reads parts of a mirror's block into the host objects that they stand for.

All is read and checked first, so a spoiled pointer leaves the host as it was.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from saferes.structs.block import FieldError, Lent, StrayError
from saferes.structs.mirroring import tracing
from saferes.structs.mirroring.parts import Part, Parts, Piece, new_part
from saferes.structs.packing.arrays import InlineListCodec, ListPointee
from saferes.structs.packing.claims import PointerClaim
from saferes.structs.packing.graphs import spoiled
from saferes.structs.packing.lending import Lender
from saferes.structs.packing.plan import Codec, Pointee
from saferes.structs.packing.pointers import PointerCodec
from saferes.structs.packing.reading import BlockReading
from saferes.structs.packing.records import StructCodec


@dataclass(eq=False)
class FoundItems:
    """A list, whose structs are still parts. `piece` is there if it begins one."""

    items: list[Any]
    piece: Piece | None = None
    is_inline: bool = False


@dataclass(eq=False)
class FoundLeaf:
    """An array or text. `piece` is there if it is all of one."""

    value: Any
    pointee: Pointee
    piece: Piece | None


class Findings:
    """What the device has in some parts. With `is_whole`, also in all that they reach."""

    def __init__(self, parts: Parts, reading: BlockReading, given: Sequence[Part], is_whole: bool):
        self.parts, self.reading, self.is_whole = parts, reading, is_whole
        self.structs: dict[Part, dict[str, Any]] = {}  # Each after the one that holds it by value.
        self.arrays: dict[tuple[int, int, Pointee], FoundItems | FoundLeaf] = {}
        self.links: list[tuple[int, Part | Lent | None]] = []
        self.strangers: dict[tuple[int, Pointee], Part] = {}  # Structs that no part was there for.
        self._pending: list[Part] = []
        for part in given:
            if part.pointee.is_struct:
                self._want(part)
        for part in given:
            if not part.pointee.is_struct:
                self._read(part)
        for part in self._pending:
            self._read(part)
        self._share_out_lists()

    def _share_out_lists(self) -> None:
        """A host list takes a new length only if nothing else leads to it with the old."""
        lists = [each for each in self.arrays.values() if isinstance(each, FoundItems)]
        readers = Counter(each.piece for each in lists)
        for each in lists:
            piece = each.piece
            if piece and len(each.items) != piece.count and max(piece.pointers, readers[piece]) > 1:
                each.piece = None

    def _want(self, part: Part) -> Part:
        if part not in self.structs:
            self.structs[part] = {}
            self._pending.append(part)
        return part

    def _read(self, part: Part) -> None:
        try:
            if isinstance(part.pointee, StructCodec):
                self._struct(part, part.pointee)
            else:
                self._array(part.pointee, part.start(), part.piece.count, None)
        except FieldError as error:
            raise spoiled(tracing.steps_to(self.parts, part), error) from None

    def _struct(self, part: Part, struct: StructCodec) -> None:
        at, found = part.start(), self.structs[part]
        self.reading.need(at, struct.size)
        for field in struct.fields:
            try:
                found[field.name] = self._value(field.codec, at + field.offset, field.claim(at))
            except FieldError as error:
                error.steps.append("." + field.name)
                raise
        if struct.overlap is not None:
            found |= struct.overlap.get(self.reading, at)
        for offset in struct.row_measures:
            target = self.reading.target_of(at + offset)
            self.links.append((at + offset, self.parts.piece_at(target) if target >= 0 else None))

    def _value(self, codec: Codec, at: int, claim: PointerClaim | None) -> Any:
        if isinstance(codec, StructCodec):
            return self._want(self._struct_at(at, codec))
        if isinstance(codec, InlineListCodec):
            items = self._items(codec.codec, at, codec.count, codec.step, claim, 0)
            return FoundItems(items, is_inline=True)
        if isinstance(codec, PointerCodec):
            return self._target(codec, at, claim)
        return codec.get(self.reading, at, claim)

    def _items(
        self, codec: Codec, at: int, count: int, step: int, claim: PointerClaim | None, deeper: int
    ) -> list[Any]:
        items: list[Any] = []
        try:
            for index in range(count):
                row = claim and claim.of_row(index, deeper)
                items.append(self._value(codec, at + index * step, row))
        except FieldError as error:
            error.steps.append(f"[{len(items)}]")
            raise
        return items

    def _target(self, codec: PointerCodec, at: int, claim: PointerClaim | None) -> Any:
        reading = self.reading
        offset = reading.target_of(at)
        pointee = codec.pointee_at(reading, at, offset, claim)
        if pointee is None:
            self.links.append((at, None))
            return None
        if isinstance(pointee, Lender):
            self.links.append((at, pointee.lent_at(reading, at)))
            return codec.lent_at(reading, at, claim)
        count = codec.count_at(reading, offset, pointee, claim)
        if pointee.is_struct:
            part = self._struct_at(offset, pointee)
            self.links.append((at, part))
            return self._want(part) if self.is_whole or part.value is None else part
        self.links.append((at, self._piece_with(offset, count * pointee.size)))
        return self._array(pointee, offset, count, claim)

    def _piece_with(self, offset: int, nbytes: int) -> Piece:
        piece = self.parts.piece_at(offset)
        if piece is None or offset + nbytes > piece.at + piece.nbytes():
            raise StrayError("the pointer leads to nothing that was pushed")
        return piece

    def _struct_at(self, offset: int, struct: Pointee) -> Part:
        part = self.parts.struct_at(offset, struct) or self.strangers.get((offset, struct))
        if part is None:
            piece = self._piece_with(offset, struct.size)
            part = self.strangers[offset, struct] = new_part(piece, offset - piece.at, struct, None)
        return part

    def _array(self, pointee: Pointee, offset: int, count: int, claim: PointerClaim | None) -> Any:
        key = (offset, count, pointee)
        if key not in self.arrays:
            self.reading.need(offset, count * pointee.size)
            piece = self.parts.piece_at(offset)
            if piece is not None and (piece.at != offset or piece.pointee is not pointee):
                piece = None
            if isinstance(pointee, ListPointee):
                items = self._items(pointee.codec, offset, count, pointee.size, claim, 1)
                self.arrays[key] = FoundItems(items, piece)
            else:
                value = pointee.read(self.reading, offset, count, None)
                whole = piece if piece and piece.count == count else None
                self.arrays[key] = FoundLeaf(value, pointee, whole)
        return self.arrays[key]

    def commit(self) -> None:
        """Nothing is dropped, since a part that was not read may lead to it now."""
        parts = self.parts
        for part in self.strangers.values():
            part.piece.add_inner(part)
        for at, target in self.links:
            holder = parts.piece_at(at)
            assert holder is not None
            if target is None:
                parts.unlink(holder, at - holder.at, [])
            elif isinstance(target, Lent):
                parts.lend(holder, at - holder.at, target, [])
            else:
                parts.link(holder, at - holder.at, target, [])


def parts_for(parts: Parts, objects: Sequence[Any]) -> list[Part]:
    """The first place of each."""
    found = []
    for value in objects:
        known = parts.all_of(value)
        if not known:
            raise tracing.not_in_mirror(value)
        tracing.require_movable(parts, known[0], "Pull")
        found.append(known[0])
    return found
