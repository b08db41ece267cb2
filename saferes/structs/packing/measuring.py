"""Writes the fields that follow from a pointer: its length, its tag, and those of its rows."""

from __future__ import annotations

from typing import Any

from saferes.native.signals import answer_signals
from saferes.native.zeroed import Zeroed
from saferes.structs import values
from saferes.structs.block import FieldError
from saferes.structs.packing.claims import Claim, CountingField
from saferes.structs.packing.numbers import IntegerCodec
from saferes.structs.packing.plan import Plan, Pointee
from saferes.structs.packing.pointers import PointerCodec
from saferes.structs.packing.reading import Reading


class Gauge(Zeroed):
    """The length or the tag of one pointer, as an `integer`."""

    def __init__(self, pointer: PointerCodec, integer: IntegerCodec, is_tag: bool) -> None:
        self.pointer, self.integer, self.is_tag = pointer, integer, is_tag

    def of(self, plan: Plan, entry: int) -> int:
        if not self.is_tag:
            return self.pointer.length_of(plan, entry)
        return self.pointer.forms.pointees.index(plan.pointees[entry]) if entry else -1

    def require_fit(self, number: int) -> None:
        if number > self.integer.high:
            values.require_countable(self.integer.dtype, number)
        if number < 0 and self.integer.dtype.kind != "i":
            raise values.BadValueError("the tag of None is -1. Use a signed integer.")


class RowGauge(Pointee):
    """Their array for the rows of a list. It is shared as the list is."""

    def __init__(self, gauge: Gauge) -> None:
        self.gauge, self.is_leaf = gauge, True

    def enter(self, plan: Plan, value: Any) -> None:
        """It is met after its rows, which give its contents."""
        plan.add_leaf(None, 0)

    def fill(self, plan: Plan, at: int, contents: Any) -> None:
        for index in range(len(contents)):
            plan.scratch.set_integer(at + index * self.size, self.size, contents[index])

    def read(self, reading: Reading, offset: int, count: int, claim: Claim | None) -> Any:
        raise NotImplementedError


class MeasureWriter(Zeroed):
    """`rows` is there for a field that has a number for each row, and `inline` is their kind."""

    def __init__(
        self, field: CountingField, gauge: Gauge, rows: RowGauge | None, of: str, inline: Any
    ) -> None:
        self._field, self._gauge, self._rows = field, gauge, rows
        self._of, self._inline = of, inline

    def put(self, plan: Plan, owner: int, value: Any, entry: int) -> None:
        """`value` and `entry` are of the measured field."""
        slot = owner + self._field.offset
        if self._rows is None:
            number = self._gauge.of(plan, entry)
            if number:  # Another pointer may stand in for one that is None.
                self._require_fit(number)
                plan.scratch.set_integer(slot, self._field.size, number)
        elif value is not None:
            own = plan.meet(value, self._rows)
            if plan.contents[own] is None:
                items = values.items_of(self._inline, value) if not entry else plan.contents[entry]
                plan.contents[own] = numbers = self._of_rows(plan, tuple(items))
                plan.counts.set(own, len(numbers))
            plan.link(slot, own)

    def _of_rows(self, plan: Plan, items: tuple[Any, ...]) -> list[int]:
        numbers: list[int] = []
        try:
            for item in items:
                answer_signals()
                numbers.append(self._gauge.of(plan, self._gauge.pointer.meet(plan, item)))
        except FieldError as error:
            error.steps += [f"[{len(numbers)}]", "." + self._of]
            raise
        if numbers:
            self._require_fit(max(numbers))
            self._require_fit(min(numbers))
        return numbers

    def _require_fit(self, number: int) -> None:
        try:
            self._gauge.require_fit(number)
        except FieldError as error:
            error.steps.append("." + self._field.name)
            raise
