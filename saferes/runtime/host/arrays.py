"""Checking host data, and putting it in the one form that devices take."""

from __future__ import annotations

import collections
import mmap
from collections.abc import Iterator, KeysView, Set, ValuesView
from io import IOBase
from typing import Any

import numpy as np
from numpy import generic
from numpy.typing import NDArray

from saferes import structs
from saferes.errors import ArgumentError
from saferes.lifetime.resource import Resource
from saferes.runtime.host.elements import ElementType, fixed_size
from saferes.runtime.host.numbers import Misfit, plain_number, show_number
from saferes.structs import DeviceArray
from saferes.structs.pytorch import from_tensor, is_tensor, numbers_in
from saferes.structs.small_floats import converted, is_small_float, kind_of, overflowed

_MAX_FILL_BYTES = 4096
_MAX_EXACT = 1 << 53
_UNTYPED = (list, tuple, range, collections.deque, int, float, complex)
_RAW = (bytes, bytearray, mmap.mmap)
_LAZY = (Iterator, KeysView, ValuesView)
_ndarray = np.ndarray


def _is_untyped(value: object) -> bool:
    """Whether `value` takes its dtype from where it is going."""
    if isinstance(value, _UNTYPED):
        return not isinstance(value, generic)
    return _is_raw_bytes(value)


def _is_raw_bytes(value: object) -> bool:
    if isinstance(value, memoryview) and (value.format, value.strides) == ("B", (1,)):
        value = value.obj
    return isinstance(value, _RAW)


def listed(value: Any) -> Any:
    """The items of a generator or the like, which NumPy would take for one object."""
    if isinstance(value, IOBase):
        raise ArgumentError("a file is not an array; pass file.read(), or np.memmap(path)")
    return list(value) if isinstance(value, _LAZY) else value


def as_array(value: Any, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """`value` in C order and native byte order, converted to `dtype` if that loses no integer."""
    array = value if type(value) is _ndarray else _plain_array(value, dtype)
    own = fixed_size(array.dtype)
    if dtype is None or dtype is own or dtype == own:
        return np.asarray(array, own, "C")
    return _converted(array, dtype)


def array_for(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """`value` as the data of a copy to elements of `dtype`. What has a dtype keeps its own."""
    if type(value) is _ndarray:
        return as_array(value)
    value = listed(value)
    takes_dtype = _is_untyped(value) or structs.is_struct_type(type(value))
    return as_array(value, dtype if takes_dtype else None)


def _plain_array(value: Any, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    if isinstance(value, generic):
        return np.asarray(value)
    if isinstance(value, str | bytes) and dtype is not None and dtype.kind in "SU":
        return np.asarray(value)
    if dtype is not None and structs.holds_structs(value):
        return structs.structured_array(value, dtype)
    if _is_raw_bytes(value):
        element = np.dtype(np.uint8) if dtype is None else dtype
        if len(value) % element.itemsize:
            raise ArgumentError(f"{len(value):,} bytes are not a whole number of {element}")
        return np.frombuffer(value, element)
    if isinstance(value, str):
        raise ArgumentError("text has no one form on a device; pass text.encode()")
    if is_tensor(value):
        return from_tensor(value)
    if isinstance(value, DeviceArray):
        raise ArgumentError(
            "this Buffer is already on a device; copy_from() brings it to a buffer of any "
            "session, and download() to the host"
        )
    if hasattr(value, "__cuda_array_interface__") or hasattr(value, "base_data"):
        raise ArgumentError(
            f"this {type(value).__name__} is already on a device; s.wrap() gives a buffer over it "
            "in a session on that device. Otherwise copy it to the host first"
        )
    if isinstance(value, Set):
        raise ArgumentError("a set has no order; pass sorted(values)")
    if isinstance(value, Resource) and not hasattr(value, "__array__"):
        raise ArgumentError(f"{value._record.describe()} is not data; pass a number or an array")
    if hasattr(type(value), "filled") and hasattr(value, "mask") and np.any(value.mask):
        raise ArgumentError("a masked array would lose its mask; pass array.filled(value)")
    try:
        if not _is_untyped(value):
            return np.asarray(value)
        if dtype is None:
            return _guessed(value)
        if kind_of(dtype) not in "biufc":
            return np.asarray(value, dtype)
        array = numbers_in(value)
        # NumPy guesses float64 or object for integers that are both large and mixed.
        if dtype.kind in "iu" and array.dtype.kind in "fO":
            exact = numbers_in(value, object)
            if all(isinstance(item, int) for item in exact.flat):
                limits = np.iinfo(dtype)
                if not all(limits.min <= item <= limits.max for item in exact.flat):
                    raise ValueError(f"an integer does not fit {dtype}")
                return exact.astype(dtype)
        return array
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ArgumentError(f"this {type(value).__name__} is not an array: {error}") from None


def _guessed(value: Any) -> NDArray[Any]:
    array = numbers_in(value)
    is_large = array.dtype == np.float64 and array.size and array.max() >= 2.0**63
    if is_large and all(isinstance(item, int) for item in numbers_in(value, object).flat):
        raise ValueError("NumPy would round these integers to floats; give a dtype")
    return array


def _converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    source = array.dtype
    if source.names != dtype.names:
        raise ArgumentError(f"{source} and {dtype} do not have the same fields")
    if dtype.names:
        result = np.zeros(array.shape, dtype)
        for name in dtype.names:
            if source[name].shape != dtype[name].shape:
                raise ArgumentError(f"field {name!r} is {source[name]}, not {dtype[name]}")
            result[name] = as_array(array[name], dtype[name].base)
        return result
    numbers = kind_of(source) in "biufc" and kind_of(dtype) in "biufc"
    if (source.kind == "c" and dtype.kind != "c") or not (numbers or np.can_cast(source, dtype)):
        cure = "give its .real or its .imag" if source.kind == "c" else "convert it yourself"
        raise ArgumentError(f"{source} cannot become {dtype} without loss; {cure}")
    with np.errstate(all="ignore"):
        result = converted(array, dtype) if numbers else array.astype(dtype, order="C")
        # ml_dtypes calls some casts safe that overflow.
        if not numbers or (np.can_cast(source, dtype) and not is_small_float(dtype)):
            return result
        if kind_of(dtype) in "fc":
            lost = overflowed(array, result)
        else:
            lost = (result.astype(source) != array) | ((result < 0) != (array < 0))
    if lost.any():
        raise ArgumentError(f"{array[lost].flat[0]} does not fit {dtype}")
    return result


def element_bytes(value: Any, element: ElementType, shape: tuple[int, ...]) -> bytes:
    """One element, or one row of a buffer of `shape`, to fill with."""
    dtype, number = element.dtype, None if element.number is None else plain_number(value)
    # As a Python float, a NaN would lose its bits, and a long integer be rounded twice.
    is_long = type(number) is int and _MAX_EXACT < abs(number) < 1 << 64
    if element.number is not None and number is not None and number == number and not is_long:
        try:
            return element.number.to_bytes(number)
        except Misfit:
            raise ArgumentError(f"{show_number(number)} does not fit {dtype}") from None
    if dtype.names and isinstance(value, int | float):
        try:
            array = np.full((), value, dtype)
        except OverflowError:
            raise ArgumentError(f"{show_number(value)} does not fit {dtype}") from None
    else:
        array = as_array(value, dtype)
    if array.ndim and array.shape != shape[len(shape) - array.ndim :]:
        raise ArgumentError(f"a value of shape {array.shape} cannot fill a buffer of shape {shape}")
    if array.nbytes > _MAX_FILL_BYTES:
        raise ArgumentError(
            f"a fill value has at most {_MAX_FILL_BYTES:,} bytes; "
            f"use upload(np.broadcast_to(value, {shape}))"
        )
    return array.tobytes()
