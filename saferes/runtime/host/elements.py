"""Dtypes and shapes, in whatever form the user gave them."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from saferes import structs
from saferes.errors import ArgumentError
from saferes.native.zeroed import Zeroed
from saferes.runtime.host.numbers import number_type
from saferes.structs.ctype import Target
from saferes.structs.pytorch import is_torch_dtype

_MAX_DIMENSIONS = 32
_MAX_BYTES = 1 << 62
_MAX_BYTES_REAL = 2.0**62
_MAX_REMEMBERED = 256
_UNCHANGING = (type, str, np.dtype)
_NO_SHAPES = (str, bytes, Set, Mapping)


class ElementType(Zeroed):
    """A dtype in native byte order. `inner` has the axes that a vector type adds to a shape."""

    given: object  # What the user wrote.

    def __init__(self, dtype: np.dtype[Any], inner: tuple[int, ...] = ()) -> None:
        self.dtype = dtype
        self.inner = inner
        self.itemsize = dtype.itemsize
        self.whole_size = dtype.itemsize * math.prod(inner)
        self.number = number_type(dtype)

    def bytes_in(self, shape: tuple[int, ...]) -> int:
        nbytes = unless_empty = self.itemsize
        for given in shape:
            length = given if given < _MAX_BYTES else _MAX_BYTES
            if float(unless_empty) * length >= _MAX_BYTES_REAL:
                raise ArgumentError(f"the shape of {self.show(shape)} is beyond any address space")
            nbytes, unless_empty = nbytes * length, unless_empty * (length or 1)
        return nbytes

    def show(self, shape: tuple[int, ...]) -> str:
        element = "struct" if self.dtype.names else str(self.dtype)
        return f"{element}[{', '.join(map(str, shape))}]"


class ElementTypes(Zeroed):
    """Remembers by identity, since values that are equal need not both be dtypes."""

    def __init__(self, target: Target) -> None:
        self._dialect = target.dialect
        self._known: dict[int, ElementType] = {}
        self._last = self.bytes = ElementType(np.dtype(np.uint8))
        self._last.given = np.uint8

    def get(self, dtype: Any) -> ElementType:
        element: ElementType | None = self._last
        if element is None or element.given is not dtype:
            element = self._known.get(id(dtype))
            if element is None:
                return self._read(dtype)
            self._last = element
        return element

    def _read(self, dtype: Any) -> ElementType:
        if dtype is None:
            raise ArgumentError("dtype is needed, such as np.float32")
        if (found := structs.as_dtype(dtype, self._dialect)) is None:
            try:
                found = np.dtype(dtype)
            except (TypeError, ValueError) as error:
                raise ArgumentError(
                    f"{dtype!r} is not a dtype, such as np.float32: {error}"
                ) from None
        element = ElementType(fixed_size(found.base), found.shape)
        if isinstance(dtype, _UNCHANGING) or is_torch_dtype(dtype):  # A list, say, could change.
            if len(self._known) >= _MAX_REMEMBERED:
                self._known.clear()
            element.given = dtype
            self._known[id(dtype)] = element
        return element


def fixed_size(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.hasobject or not dtype.itemsize:
        raise ArgumentError(
            f"a device needs elements of a fixed size, not dtype {dtype}; "
            "convert numbers with astype(), or use @gpu.struct for ragged or linked data"
        )
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def whole_numbers(value: Any) -> tuple[int, ...] | None:
    """One whole number or several, as a tuple of `int`. None for anything else."""
    if type(value) is int:
        return (value,)
    if type(value) is tuple and _are_ints(value):
        return value
    try:
        is_several = getattr(value, "ndim", hasattr(value, "__len__"))
        numbers = []
        for number in value if is_several else (value,):
            if type(number) is bool:
                return None
            numbers.append(operator.index(number))
    except TypeError:
        return None
    return tuple(numbers)


def is_plain(value: Any) -> bool:
    """Whether it is None, an `int` or a tuple of them, and so means the same each time."""
    return value is None or type(value) is int or (type(value) is tuple and _are_ints(value))


def _are_ints(values: tuple[Any, ...]) -> bool:
    for value in values:  # noqa: SIM110 (a generator would not compile to a C loop)
        if type(value) is not int:
            return False
    return True


def shape_of(shape: Any, least: int = 0) -> tuple[int, ...]:
    is_usual = type(shape) is int or type(shape) is tuple
    sizes = whole_numbers(shape) if is_usual or not isinstance(shape, _NO_SHAPES) else None
    if sizes is None:
        raise ArgumentError(f"a shape is a whole number or a tuple of them, not {shape!r}")
    if len(sizes) > _MAX_DIMENSIONS:
        raise ArgumentError(f"a shape is at most {_MAX_DIMENSIONS} whole numbers, not {shape!r}")
    for length in sizes:
        if length < least:
            raise ArgumentError(f"a shape cannot be negative: {shape!r}")
    return sizes
