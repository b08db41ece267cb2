"""The codec of every pointer."""

from __future__ import annotations

from typing import Any

from saferes.native.signals import answer_signals
from saferes.native.tables import Column
from saferes.structs.block import NULL_POINTER, OUTSIDE, FieldError, StrayError
from saferes.structs.packing.claims import PointerClaim
from saferes.structs.packing.plan import Codec, Plan, Pointee
from saferes.structs.packing.reading import BlockReading

_MAX_REMEMBERED = 64


class PointerCodec(Codec):
    """`forms` is a `Forms`, which knows what the field takes."""

    def __init__(self, forms: Any) -> None:
        self.forms = forms
        self._optional, self._lender = forms.optional, forms.lender
        self._usual: Pointee | None = forms.usual
        self._is_tagged, self._has_choice = forms.is_tagged, forms.has_choice
        self.counts_bytes = forms.counts_bytes
        self._by_type: dict[type, Pointee] = {}
        self._last: tuple[Any, Any] = (None, None)

    def put(self, plan: Plan, at: int, value: Any) -> int:
        entry = self._meet(plan, value)
        if entry:
            self._link(plan, at, entry)
        return entry

    def meet_all(self, plan: Plan, items: tuple[Any, ...], entries: Column) -> None:
        try:
            for item in items:
                if not entries.count & 255:
                    answer_signals()
                entries.append(self._meet(plan, item))
        except FieldError as error:
            error.steps.append(f"[{entries.count}]")
            raise

    def link_all(self, plan: Plan, at: int, entries: Column) -> None:
        for index in range(entries.count):
            entry = entries.get(index)
            if entry:
                self._link(plan, at + 8 * index, entry)

    def _link(self, plan: Plan, at: int, entry: int) -> None:
        plan.link(at, entry)
        if self._has_choice and plan.pointees[entry] is not self._usual:
            plan.forms[at] = entry

    def _meet(self, plan: Plan, value: Any) -> int:
        if value is None and self._optional:
            return 0
        cls, pointee = self._last
        if type(value) is not cls:
            pointee = self._by_type.get(type(value))
            if pointee is not None:
                self._last = (type(value), pointee)
            else:
                pointee, goes_by_type = self.forms.choose(value)
                if goes_by_type and len(self._by_type) < _MAX_REMEMBERED:
                    self._by_type[type(value)] = pointee
        return plan.meet(value, pointee)

    def length_of(self, plan: Plan, entry: int) -> int:
        if not (entry and self.counts_bytes):
            return plan.counts.get(entry)
        pointee: Pointee = plan.pointees[entry]
        return plan.counts.get(entry) * pointee.size

    def get(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        offset = reading.target_of(at)
        pointee = self.pointee_at(reading, at, offset, claim)
        if pointee is None:
            return None
        if pointee is self._lender:
            return self.lent_at(reading, at, claim)
        return pointee.read(reading, offset, self.count_at(reading, offset, pointee, claim), claim)

    def pointee_at(
        self, reading: BlockReading, at: int, offset: int, claim: PointerClaim | None
    ) -> Pointee | None:
        """What the pointer at `at` leads to. None if it is null."""
        is_inside = 0 <= offset < reading.end
        if is_inside and not self._has_choice and self._usual is not None:
            return self._usual
        if offset == NULL_POINTER and self._optional and not (self._is_tagged or reading.has_lent):
            return None
        if self._lender is not None and self._lender.claims(reading, at, is_inside):
            lender: Pointee = self._lender
            return lender
        tag = claim.tag(reading) if self._is_tagged and claim is not None else -1
        if offset == NULL_POINTER:
            if not self._optional:
                raise StrayError("the pointer is null, and the field is not annotated `| None`")
            self.forms.require_tag(tag, -1)
            return None
        if offset == OUTSIDE or self.forms.is_only_lent:
            whose = "Buffers" if self.forms.is_only_lent else "block"
            raise StrayError(f"the pointer leads outside the struct's {whose}")
        found: Pointee = self.forms.found(reading.block, at, offset, tag)
        return found

    def lent_at(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        length = None if claim is None else claim.length(reading)
        return self._lender.value_at(reading, at, length)

    def count_at(
        self, reading: BlockReading, offset: int, pointee: Pointee, claim: PointerClaim | None
    ) -> int:
        """It is checked: so many items lie in the block."""
        if pointee.is_struct:
            if offset + pointee.size > reading.end or offset & (pointee.alignment - 1):
                reading.block.require_room(offset, pointee.item, 1, pointee.alignment)
            return 1
        length = None if claim is None else claim.length(reading)
        if self.counts_bytes and length is not None:
            length //= pointee.size
        return reading.measure(pointee, offset, length)
