"""Codecs of numbers. Whatever is not a plain Python number is converted by `values`."""

from __future__ import annotations

from typing import Any

import numpy as np

from saferes.native.scratch import row_length
from saferes.structs import values
from saferes.structs.block import StrayError
from saferes.structs.kinds import InlineNumbers, Number
from saferes.structs.packing.claims import PointerClaim
from saferes.structs.packing.plan import Codec, Plan
from saferes.structs.packing.reading import BlockReading

_ndarray = np.ndarray
_number_of = values.number_of


class IntegerCodec(Codec):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype, self._size = dtype, dtype.itemsize
        self._low, self._high = values.range_of(dtype)
        self._is_signed, self._is_bool = dtype.kind == "i", dtype.kind == "b"

    def put(self, plan: Plan, at: int, value: Any) -> int:
        is_plain = type(value) is int or type(value) is bool
        if not is_plain or not self._low <= value <= self._high:
            value = _number_of(self.dtype, value)
        plan.scratch.set_integer(at, self._size, value)
        return 0

    def get(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        number = reading.cells.integer(at, self._size, self._is_signed)
        return number != 0 if self._is_bool else number


class EnumCodec(Codec):
    def __init__(self, kind: Number) -> None:
        self._integer, self._takes_any = IntegerCodec(kind.dtype), kind.takes_any
        assert kind.enum is not None
        self._kind = kind
        self._enum: Any = kind.enum
        self._members = {int(each): each for each in kind.enum.__members__.values()}

    def put(self, plan: Plan, at: int, value: Any) -> int:
        if type(value) is self._enum:
            number = int(value)
        else:
            number = values.enum_number(self._kind, value)
            if self._member(number) is None:
                raise values.BadValueError(f"{number} is no {self._enum.__name__}.")
        return self._integer.put(plan, at, number)

    def get(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        number = self._integer.get(reading, at, None)
        member = self._member(number)
        if member is None:
            raise StrayError(f"{number} is no {self._enum.__name__}")
        return member

    def _member(self, number: int) -> Any:
        member = self._members.get(number)
        if member is not None:
            return member
        try:
            member = self._enum(number)  # Flags combine.
        except ValueError:
            return number if self._takes_any else None
        return member if member == number else number


class RealCodec(Codec):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype, self._size = dtype, dtype.itemsize
        self._largest = float(np.finfo(dtype).max)

    def put(self, plan: Plan, at: int, value: Any) -> int:
        if type(value) is int and -2048 <= value <= 2048:  # Exact in every width.
            value = float(value)
        elif type(value) is not float:
            value = _number_of(self._dtype, value)
        number = value
        if not -self._largest <= number <= self._largest:
            _number_of(self._dtype, value)  # It refuses what would overflow.
        plan.scratch.set_real(at, self._size, number)
        return 0

    def get(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        return reading.cells.real(at, self._size)


class NumPyCodec(Codec):
    """A complex number, or a float that only `ml_dtypes` knows."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype

    def put(self, plan: Plan, at: int, value: Any) -> int:
        plan.scratch.set_bytes(at, self._dtype.type(_number_of(self._dtype, value)).tobytes())
        return 0

    def get(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        number = _ndarray((), self._dtype, reading.data, at)[()]
        return complex(number) if self._dtype.kind == "c" else float(number)


class VectorCodec(Codec):
    def __init__(self, kind: Number, lane: Codec) -> None:
        self._kind, self._lane = kind, lane
        self._lanes, self._step = kind.lanes, kind.dtype.itemsize

    def put(self, plan: Plan, at: int, value: Any) -> int:
        if type(value) is not tuple or len(value) != self._lanes:
            value = tuple(values.given_lanes(self._kind, value))
        for index in range(self._lanes):
            self._lane.put(plan, at + index * self._step, value[index])
        return 0

    def get(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        lanes = []
        for index in range(self._lanes):
            lanes.append(self._lane.get(reading, at + index * self._step, None))
        return tuple(lanes)


class InlineArrayCodec(Codec):
    """`lane` is for a flat list of numbers, which then needs none of NumPy's microseconds."""

    def __init__(self, kind: InlineNumbers, item_size: int, lane: Codec | None) -> None:
        self.kind, self._item_size, self._lane = kind, item_size, lane
        self._dtype, self._count = kind.item.dtype, kind.shape[0]

    def put(self, plan: Plan, at: int, value: Any) -> int:
        if self._lane is not None:
            if type(value) is _ndarray and row_length(value, self._dtype) == self._count:
                plan.scratch.set_array(at, self._count * self._item_size, value)
                return 0
            if (type(value) is list or type(value) is tuple) and self._is_flat(value):
                for index in range(self._count):
                    self._lane.put(plan, at + index * self._item_size, value[index])
                return 0
        array = values.inline_array(self.kind, value)
        data = values.device_bytes(array, self.kind.item, self._item_size)
        plan.scratch.set_array(at, len(data), data)
        return 0

    def _is_flat(self, items: Any) -> bool:
        for item in items:
            if type(item) is not float and type(item) is not int:
                return False
        return len(items) == self._count

    def get(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        kind = self.kind
        layout = (kind.item, self._item_size, kind.as_list)
        return values.numbers_at(reading.data, at, kind.shape, *layout)
