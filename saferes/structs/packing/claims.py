"""What the other fields of a downloaded struct say about a pointer: its lengths and its tag."""

from __future__ import annotations

from functools import partial
from typing import Any

from saferes.native.zeroed import Zeroed
from saferes.structs.block import NULL_POINTER, OUTSIDE, Formula, Rule, StrayError, count_by
from saferes.structs.ctype import Member, Pointer, Scalar
from saferes.structs.packing.reading import BlockReading


class CountingField(Zeroed):
    """An integer field, or a pointer to one integer for each row."""

    def __init__(self, member: Member) -> None:
        number = member.type.target if isinstance(member.type, Pointer) else member.type
        assert isinstance(number, Scalar)
        self.name, self.offset, self.by_row = member.name, member.offset, number is not member.type
        self.size, self.is_signed = number.size, number.dtype.kind == "i"

    def read(self, reading: BlockReading, owner: int, row: int) -> int:
        at = owner + self.offset
        if self.by_row:
            at = reading.target_of(at)
            if at == NULL_POINTER:
                raise StrayError(f"the pointer to its {self.name!r} is null")
            if at == OUTSIDE or at + (row + 1) * self.size > reading.end:
                raise StrayError(f"the pointer to its {self.name!r} leads outside the block")
            at += row * self.size
            reading.need(at, self.size)
        return reading.cells.integer(at, self.size, self.is_signed)


class Measures(Zeroed):
    """For one field: a rule for each level of pointers, the fields that they name, and its tag."""

    def __init__(
        self, levels: tuple[Rule, ...], fields: dict[str, CountingField], tag: CountingField | None
    ) -> None:
        self.levels, self.fields, self.tag = levels, fields, tag


class PointerClaim(Zeroed):
    """Those of the struct at `_owner`, for one of the field's pointers."""

    _measures: Measures
    _owner: int
    _depth: int
    _row: int

    def length(self, reading: BlockReading) -> int | None:
        levels = self._measures.levels
        rule: Any = levels[self._depth] if self._depth < len(levels) else None
        if isinstance(rule, Formula):
            return count_by(rule, partial(_field_of, self, reading))
        return _field_of(self, reading, rule) if isinstance(rule, str) else rule

    def tag(self, reading: BlockReading) -> int:
        field = self._measures.tag
        assert field is not None
        return field.read(reading, self._owner, self._row)

    def goes_deeper(self) -> bool:
        return self._depth + 1 < len(self._measures.levels) or self._measures.tag is not None

    def of_row(self, row: int, deeper: int) -> PointerClaim:
        claim = new_claim(self._measures, self._owner)
        claim._depth, claim._row = self._depth + deeper, row
        return claim


def new_claim(measures: Measures, owner: int) -> PointerClaim:
    claim = PointerClaim.__new__(PointerClaim)
    claim._measures, claim._owner = measures, owner
    return claim


def _field_of(claim: PointerClaim, reading: BlockReading, name: str) -> int:
    field = claim._measures.fields[name]
    return field.read(reading, claim._owner, claim._row)
