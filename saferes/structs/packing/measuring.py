"""Writes the fields that follow from a pointer: its length, its tag, and those of its rows."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from saferes.native.tables import Column
from saferes.native.zeroed import Zeroed
from saferes.structs import values
from saferes.structs.packing.claims import CountingField
from saferes.structs.packing.plan import Plan, Pointee
from saferes.structs.packing.pointers import PointerCodec


class PointerGauge(Zeroed):
    """The length or the tag of one pointer, as the integer in `field`."""

    def __init__(
        self, field: CountingField, dtype: np.dtype[Any], pointer: PointerCodec, is_tag: bool
    ) -> None:
        self.field, self.pointer, self._dtype, self._is_tag = field, pointer, dtype, is_tag
        low, high = values.range_of(dtype)
        self._low, self._high = max(low, -1), min(high, sys.maxsize)

    def of(self, plan: Plan, entry: int) -> int:
        if not self._is_tag:
            number = self.pointer.length_of(plan, entry)
        else:
            number = self.pointer.forms.pointees.index(plan.pointees[entry]) if entry else -1
        if not self._low <= number <= self._high:
            error = values.BadValueError(
                f"the length {number:,} does not fit {self._dtype}. Use a wider integer."
                if number > 0
                else f"the tag of None is -1, which does not fit {self._dtype}."
            )
            error.steps.append("." + self.field.name)
            raise error
        return number


class RowGauge(Pointee):
    """Their array for the rows of a list. It is shared as the list is."""

    def enter(self, plan: Plan, value: Any) -> None:
        plan.add_leaf(self, None, 0)

    def copy(self, plan: Plan, at: int, contents: Any, count: int) -> None:
        numbers = contents
        for index in range(count):
            plan.scratch.set_small(at + index * self.size, self.size, numbers.get(index))


class MeasureWriter(Zeroed):
    """`rows` is there for a field that has a number for each row, and `kind` is their list's."""

    def __init__(self, gauge: PointerGauge, rows: RowGauge | None, kind: Any) -> None:
        self._gauge, self._rows, self._kind = gauge, rows, kind

    def put(self, plan: Plan, owner: int, value: Any, entry: int) -> None:
        """`value` and `entry` are of the measured field."""
        field = self._gauge.field
        if self._rows is None:
            number = self._gauge.of(plan, entry)
            if number:  # Another pointer may stand in for one that is None.
                plan.scratch.set_small(owner + field.offset, field.size, number)
        elif value is not None:
            own = plan.meet(value, self._rows)
            if plan.contents[own] is None:
                plan.contents[own] = numbers = self._of_rows(plan, value, entry)
                plan.counts.set(own, numbers.count)
            plan.link(owner + field.offset, own)

    def _of_rows(self, plan: Plan, value: Any, entry: int) -> Column:
        entries, numbers = plan.contents[entry] if entry else Column(), Column()
        if not entry:  # An inline list is no entry.
            self._gauge.pointer.meet_all(plan, tuple(values.items_of(self._kind, value)), entries)
        for index in range(entries.count):
            numbers.append(self._gauge.of(plan, entries.get(index)))
        return numbers
