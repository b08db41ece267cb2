"""Checks one host value against the kind of its field, and converts it where that loses nothing."""

from __future__ import annotations

import reprlib
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes.structs import kinds
from saferes.structs.kinds import Kind, Number

_INTEGERS = (int, np.integer, np.bool_)
_REALS = (float, np.floating, *_INTEGERS)
_ACCEPTED: dict[str, tuple[type, ...]] = dict.fromkeys("biu", _INTEGERS)
_ACCEPTED |= {"f": _REALS, "c": (complex, np.complexfloating, *_REALS)}
_NOUNS = {"b": "a bool", "i": "an integer", "u": "an integer", "f": "a real number"}


class BadValueError(Exception):
    """Says what is wrong. The caller finds out where, and raises the error that users see."""


def check(kind: Kind, value: Any) -> None:
    """Judge `value` itself, but not the structs or items in it."""
    if value is None and getattr(kind, "optional", False):
        return
    match kind:
        case Number():
            lanes_of(kind, value)
        case kinds.Embedded() | kinds.Link():
            require_instance(kind.spec, value)
        case kinds.InlineNumbers():
            inline_array(kind, value)
        case kinds.InlineItems() | kinds.Items():
            items_of(kind, value)
        case kinds.Numbers():
            array_of(kind.item, value)
        case kinds.Text():
            encode(kind, value)
        case kinds.OnDevice():
            require_buffer(kind, value)


def count_of(kind: Kind, value: Any) -> int:
    """The number of C elements behind a pointer."""
    if value is None:
        return 0
    if isinstance(value, str):
        return len(value.encode(errors="surrogateescape"))
    if isinstance(kind, kinds.OnDevice) and isinstance(value, kinds.DeviceArray):
        return value.size
    if isinstance(kind, kinds.Numbers) and not isinstance(value, bytes):
        return int(np.size(value)) // kind.item.lanes
    return len(value)


def number_of(dtype: np.dtype[Any], value: Any) -> Any:
    """`value` as the Python number that a scalar of `dtype` stores."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not issubclass(type(value), _ACCEPTED[dtype.kind]):
        raise _expected(f"{_NOUNS.get(dtype.kind, 'a number')} ({dtype})", value)
    if dtype.kind in "fc":
        try:
            number = complex(value)
            if dtype.char in "fF":
                struct.pack("=ff", number.real, number.imag)
        except OverflowError:
            raise BadValueError(f"{_show(value)} does not fit {dtype}.") from None
        return number if dtype.kind == "c" else number.real
    low, high = _range_of(dtype)
    if not low <= int(value) <= high:
        raise BadValueError(f"{_show(value)} does not fit {dtype}, which holds {low} to {high}.")
    return int(value)


def lanes_of(kind: Number, value: Any) -> Sequence[Any]:
    """The C numbers of one scalar, vector or complex number."""
    if kind.lanes == 1:
        number = number_of(kind.dtype, value)
        return (number.real, number.imag) if kind.dtype.kind == "c" else (number,)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | tuple) or len(value) != kind.lanes:
        raise _expected(f"{kind.lanes} numbers ({kind.dtype})", value)
    return [number_of(kind.dtype, lane) for lane in value]


def array_of(item: Number, value: Any) -> NDArray[Any]:
    """`value` as an array of `item`, not copied if it is one: in any byte or memory order."""
    if isinstance(value, list | tuple | range):
        array = _from_list(item.dtype, value)
    elif isinstance(value, kinds.DeviceArray) or hasattr(value, "__cuda_array_interface__"):
        raise BadValueError(
            "expected a host array, got one on a device. "
            f"To point at a Buffer, annotate the field gpu.Buffer[np.{item.dtype}]."
        )
    elif type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        raise BadValueError("a masked array would lose its mask. Pass array.filled(value).")
    else:
        array = _from_array_like(item.dtype, value)
    if array.dtype.newbyteorder("=") != item.dtype:
        raise BadValueError(
            f"expected an array of {item.dtype}, got one of {array.dtype}. "
            f"Convert it with .astype(np.{item.dtype.type.__name__})."
        )
    if item.lanes > 1 and array.shape[-1:] != (item.lanes,):
        if array.shape != (0,):
            raise BadValueError(f"expected the shape (n, {item.lanes}), got {array.shape}.")
        return array.reshape(0, item.lanes)
    return array


def inline_array(kind: kinds.InlineNumbers, value: Any) -> NDArray[Any]:
    array = array_of(kind.item, value)
    shape = kind.shape + (kind.item.lanes,) * (kind.item.lanes > 1)
    if array.shape != shape:
        raise BadValueError(f"expected the shape {shape}, got {array.shape}.")
    return array


def device_bytes(array: NDArray[Any], item: Number, item_size: int) -> NDArray[np.uint8]:
    """The array as the device stores it. It is a view unless order or padding differ."""
    if item_size > item.dtype.itemsize * item.lanes:
        padded = np.zeros((*array.shape[:-1], item_size // item.dtype.itemsize), item.dtype)
        padded[..., : item.lanes] = array
        array = padded
    return np.ascontiguousarray(array, item.dtype).reshape(-1).view(np.uint8)


def items_of(kind: kinds.Items | kinds.InlineItems, value: Any) -> Sequence[Any]:
    if isinstance(value, np.ndarray) and (value.ndim > 1 or (value.ndim and value.dtype == object)):
        value = list(value)
    if not isinstance(value, list | tuple):
        raise _expected("a list", value)
    if isinstance(kind, kinds.InlineItems) and len(value) != kind.count:
        raise BadValueError(f"expected a list of {kind.count} items, got {len(value)}.")
    return value


def encode(kind: kinds.Text, value: Any) -> bytes:
    if kind.form is bytes and isinstance(value, bytes | bytearray):
        return bytes(value)
    if kind.form is bytes or not isinstance(value, str):
        raise _expected(kind.form.__name__, value)
    if "\0" in value:
        raise BadValueError("C would end this text at its NUL character. Use a bytes field.")
    try:
        return value.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise BadValueError(f"the text has no UTF-8 form: {error}.") from None


def require_instance(spec: kinds.Spec, value: object) -> None:
    """A subclass that is a struct of its own has another layout, and would lose its fields."""
    if kinds.spec_of(type(value)) is not spec:
        if type(value).__name__ == spec.name:
            raise BadValueError(
                f"got an instance of another class named {spec.name}. "
                "If it was defined again, define again the structs that refer to it."
            )
        raise _expected(spec.name, value)


def require_buffer(kind: kinds.OnDevice, value: object) -> None:
    if not isinstance(value, kinds.DeviceArray):
        raise _expected(f"a gpu.Buffer of {kind.item.dtype}, such as upload() gives", value)
    if value.dtype != kind.item.dtype:
        raise BadValueError(f"expected a Buffer of {kind.item.dtype}, got one of {value.dtype}.")


def require_countable(dtype: np.dtype[Any], count: int) -> None:
    if count > _range_of(dtype)[1]:
        raise BadValueError(f"the length {count:,} does not fit {dtype}. Use a wider integer.")


def _from_array_like(dtype: np.dtype[Any], value: Any) -> NDArray[Any]:
    if isinstance(value, np.ndarray) or (
        hasattr(value, "__array__") and not isinstance(value, np.generic)
    ):
        try:
            return np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise BadValueError(f"cannot read the array: {error}") from None
    if not isinstance(value, np.generic):
        try:
            return np.asarray(memoryview(value))
        except (TypeError, ValueError):
            pass
    raise _expected(f"an array of {dtype}", value)


def _from_list(dtype: np.dtype[Any], value: Any) -> NDArray[Any]:
    try:
        found = np.asarray(value)
    except (TypeError, ValueError):
        raise BadValueError(
            "the list is not a regular array of numbers. For ragged rows, use list[NDArray[...]]."
        ) from None
    if found.size == 0:
        return np.empty(found.shape, dtype)
    if dtype.kind in "biu" and found.dtype.kind in "biu":
        number_of(dtype, found.min())
        number_of(dtype, found.max())
        return found.astype(dtype)
    if dtype.kind in "fc" and found.dtype.kind in "biuf" + dtype.kind:
        try:
            with np.errstate(over="raise", under="ignore"):
                return found.astype(dtype)
        except FloatingPointError:
            pass
    # NumPy's guess is no use: it makes floats of [1, 2**63], and text of [1, "a"].
    numbers = [number_of(dtype, each) for each in np.array(value, object).flat]
    return np.array(numbers, dtype).reshape(found.shape)


def _range_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.kind == "i" else (0, (1 << bits) - 1)


def _show(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return str(value) if isinstance(value, np.number) else reprlib.repr(value)


def _expected(what: str, value: object) -> BadValueError:
    if value is None:
        return BadValueError(
            f"expected {what}, got None. Only a pointer annotated `| None` may be None."
        )
    shown = f" {_show(value)}" if isinstance(value, (str, list, tuple, *_REALS)) else ""
    return BadValueError(f"expected {what}, got {type(value).__name__}{shown}.")
