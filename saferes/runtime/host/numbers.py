"""Single numbers, as a device's types take them."""

from __future__ import annotations

import functools
import math
import numbers
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import timedelta64

from saferes.native.zeroed import Zeroed
from saferes.structs.small_floats import FRACTION_BITS, is_small_float, kind_of, narrowed

_CODES = {
    **{"b1": "?", "i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I"},
    **{"i8": "q", "u8": "Q", "f2": "e", "f4": "f", "f8": "d"},
}
_MAX_KNOWN_TYPES = 256
_is_integral: dict[type, bool] = {}  # Its keys are the types that are known to be real numbers.
_REAL = (numbers.Real, np.bool_)
_INTEGRAL = (numbers.Integral, np.bool_)
_ndarray = np.ndarray


class Misfit(Exception):
    """A value does not fit its place. The text says what to do, if that is not plain."""


def plain_number(value: Any) -> Any:
    """An `int` for every kind of integer, the value for other real numbers, and else None."""
    if type(value) is int or type(value) is float:
        return value
    integral = _is_integral.get(type(value))
    if integral is None:
        if isinstance(value, _ndarray) and not value.ndim:
            value = value[()]
        if not isinstance(value, _REAL) or isinstance(value, timedelta64):
            return None
        if len(_is_integral) >= _MAX_KNOWN_TYPES:
            _is_integral.clear()
        integral = _is_integral[type(value)] = isinstance(value, _INTEGRAL)
    return int(value) if integral else value


def show_number(number: Any) -> str:
    is_huge = (
        isinstance(number, int) and number.bit_length() > 256
    )  # Python may refuse to print it.
    return "so large an integer" if is_huge else str(number)


class NumberType(Zeroed):
    """A boolean, integer or floating-point dtype."""

    def __init__(self, dtype: np.dtype[Any], pack: Callable[[Any], bytes]) -> None:
        self.dtype = dtype
        self.is_real = kind_of(dtype) == "f"
        self._pack = pack
        if is_small_float(dtype):
            self._exact_below = 2.0 ** (FRACTION_BITS[dtype.name] + 1)
            self._infinite_from = math.inf  # Their `pack` tells what does not fit.
        elif self.is_real:
            facts = np.finfo(dtype)
            self._exact_below = 2.0 ** (int(facts.nmant) + 1)
            last_step = float(facts.max) - float(np.nextafter(facts.max, dtype.type(0)))
            self._infinite_from = float(facts.max) + last_step / 2
        elif dtype.kind == "b":
            self._low, self._high = 0, 1
        else:
            self._low, self._high = np.iinfo(dtype).min, np.iinfo(dtype).max

    def real(self, number: Any, may_round: bool) -> float:
        """`number` is plain. Floats are always rounded, and integers only if they `may_round`."""
        try:
            result = float(number)
        except OverflowError:
            raise Misfit(f"that does not fit {self.dtype}") from None
        if abs(result) >= self._infinite_from and not (math.isinf(result) and number == result):
            raise Misfit(f"that does not fit {self.dtype}")
        may_change = type(number) is int and not may_round and abs(result) >= self._exact_below
        if may_change and np.frombuffer(self._pack(result), self.dtype).item() != number:
            raise Misfit(f"{self.dtype} would round that integer; pass float(x) if that is fine")
        return result

    def integer(self, number: Any) -> int:
        """`number` is plain."""
        try:
            result = int(number)
        except (OverflowError, ValueError):
            raise Misfit(f"that does not fit {self.dtype}") from None
        if result != number:
            raise Misfit("that is not a whole number")
        if not self._low <= result <= self._high:
            raise Misfit(f"{self.dtype} holds {self._low} to {self._high}")
        return result

    def to_bytes(self, number: Any) -> bytes:
        """A plain `number` as data, where integers are rounded as in an array."""
        return self._pack(self.real(number, True) if self.is_real else self.integer(number))


def number_type(dtype: np.dtype[Any]) -> NumberType | None:
    if is_small_float(dtype):
        return NumberType(dtype, functools.partial(_small_float_bytes, dtype))
    name = f"{dtype.kind}{dtype.itemsize}"
    return _number_type(name) if name in _CODES else None


@functools.cache
def _number_type(name: str) -> NumberType:
    return NumberType(np.dtype(name), struct.Struct(f"={_CODES[name]}").pack)


def _small_float_bytes(dtype: np.dtype[Any], number: float) -> bytes:
    try:
        data: bytes = narrowed(number, dtype).tobytes()
    except OverflowError:
        raise Misfit(f"that does not fit {dtype}") from None
    return data
