"""Lists, arrays and text: the pointees that have a length."""

from __future__ import annotations

from typing import Any

import numpy as np

from saferes.native.scratch import row_length
from saferes.native.signals import answer_signals
from saferes.native.tables import Column
from saferes.structs import kinds, values
from saferes.structs.block import FieldError
from saferes.structs.packing.claims import PointerClaim
from saferes.structs.packing.plan import Codec, Plan, Pointee
from saferes.structs.packing.pointers import PointerCodec
from saferes.structs.packing.reading import BlockReading

_ndarray = np.ndarray
_TEXT = (str, bytes)


class ListPointee(Pointee):
    """Of structs, or of pointers. Those are met at once, and its contents are their entries."""

    def __init__(self, kind: kinds.Items, codec: Codec) -> None:
        self.kind, self.codec, self.is_list = kind, codec, True
        self._pointer = codec if isinstance(codec, PointerCodec) else None

    def enter(self, plan: Plan, value: Any) -> None:
        items = tuple(values.items_of(self.kind, value))
        if self._pointer is None:
            plan.add_list(self, items, len(items))
        else:
            entries = Column()
            plan.add_list(self, entries, len(items))
            self._pointer.meet_all(plan, items, entries)

    def fill(self, plan: Plan, at: int, contents: Any) -> None:
        if self._pointer is None:
            _put_items(plan, at, contents, self.codec, self.size)
        else:
            self._pointer.link_all(plan, at, contents)

    def read(
        self, reading: BlockReading, offset: int, count: int, claim: PointerClaim | None
    ) -> Any:
        made, key = reading.made(self), (offset, count)
        if claim is not None and not claim.goes_deeper():
            claim = None
        first = made.get(key)
        if first is not None and claim is None:
            return first
        items = _get_items(reading, offset, count, self.codec, self.size, claim, 1)
        if first is None:
            made[key] = items
        # Fields that count a list's rows differently share it as long as they agree.
        return first if first is not None and all(map(_same, first, items)) else items


def _same(a: object, b: object) -> bool:
    return a is b or (isinstance(a, _TEXT) and a == b)


class InlineListCodec(Codec):
    def __init__(self, kind: kinds.InlineItems, codec: Codec, step: int) -> None:
        self.kind, self.codec, self.step, self.count = kind, codec, step, kind.count

    def put(self, plan: Plan, at: int, value: Any) -> int:
        _put_items(plan, at, tuple(values.items_of(self.kind, value)), self.codec, self.step)
        return 0

    def get(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        return _get_items(reading, at, self.count, self.codec, self.step, claim, 0)


def _put_items(plan: Plan, at: int, items: tuple[Any, ...], codec: Codec, step: int) -> None:
    index = 0
    try:
        for index in range(len(items)):
            answer_signals()
            codec.put(plan, at + index * step, items[index])
    except FieldError as error:
        error.steps.append(f"[{index}]")
        raise


def _get_items(
    reading: BlockReading,
    at: int,
    count: int,
    codec: Codec,
    step: int,
    claim: PointerClaim | None,
    deeper: int,
) -> list[Any]:
    items: list[Any] = []
    try:
        for index in range(count):
            answer_signals()
            row = None if claim is None else claim.of_row(index, deeper)
            items.append(codec.get(reading, at + index * step, row))
    except FieldError as error:
        error.steps.append(f"[{len(items)}]")
        raise
    return items


class ArrayPointee(Pointee):
    """Of numbers, or of structs without pointers that are no host objects."""

    def __init__(self, number: kinds.Number, as_list: bool) -> None:
        self.number, self.as_list, self.is_array = number, as_list, True
        self._row_dtype = number.dtype if number.lanes == 1 else None

    def enter(self, plan: Plan, value: Any) -> None:
        count = row_length(value, self._row_dtype) if type(value) is _ndarray else -1
        if count < 0:
            value = np.asarray(values.array_of(self.number, value))
            shape = value.shape[:-1] if self.number.lanes > 1 else value.shape
            count = value.size // self.number.lanes
            if len(shape) != 1:
                plan.shapes[plan.counts.count] = shape
        plan.add_leaf(self, value, count)

    def copy(self, plan: Plan, at: int, contents: Any, count: int) -> None:
        if row_length(contents, self._row_dtype) < 0:
            contents = self.device_bytes(contents)
        plan.scratch.set_array(at, count * self.size, contents)

    def device_bytes(self, contents: Any) -> Any:
        return values.device_bytes(contents, self.number, self.size)

    def read(
        self, reading: BlockReading, offset: int, count: int, claim: PointerClaim | None
    ) -> Any:
        made, key = reading.made(self), (offset, count)
        if key not in made:
            shape = reading.block.shape_at(offset, count)
            made[key] = values.numbers_at(
                reading.data, offset, shape, self.number, self.size, self.as_list
            )
        return made[key]


class TextPointee(Pointee):
    def __init__(self, kind: kinds.Text) -> None:
        self.kind, self.ending = kind, 1

    def enter(self, plan: Plan, value: Any) -> None:
        encoded = values.encode(self.kind, value)
        plan.add_leaf(self, encoded, len(encoded))

    def copy(self, plan: Plan, at: int, contents: Any, count: int) -> None:
        plan.scratch.set_bytes(at, contents)

    def read(
        self, reading: BlockReading, offset: int, count: int, claim: PointerClaim | None
    ) -> Any:
        made, key = reading.made(self), (offset, count)
        if key not in made:
            text: Any = reading.data[offset : offset + count].tobytes()
            if self.kind.form is str:
                text = text.partition(b"\0")[0].decode(errors="surrogateescape")
            made[key] = text
        return made[key]
