"""Checks one host value against the kind of its field, and converts it where that loses nothing."""

from __future__ import annotations

import reprlib
import struct
from array import array as TypedArray
from collections.abc import Sequence
from enum import Enum, Flag
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes.errors import ArgumentError
from saferes.structs import cures, kinds, small_floats
from saferes.structs.block import FieldError
from saferes.structs.ctype import Dialect
from saferes.structs.dtypes import dtype_of
from saferes.structs.kinds import Element, Number
from saferes.structs.layout import ctype_of
from saferes.structs.pytorch import from_tensor, is_tensor, numbers_in
from saferes.structs.small_floats import is_small_float, is_small_scalar, kind_of, python_name

_INTEGERS = (int, np.integer, np.bool_)
_REALS = (float, np.floating, *_INTEGERS)
_ACCEPTED: dict[str, tuple[type, ...]] = dict.fromkeys("biu", _INTEGERS)
_ACCEPTED |= {"f": _REALS, "c": (complex, np.complexfloating, *_REALS)}
_TYPED_SEQUENCES = (str, bytes, bytearray, memoryview, TypedArray)
_NOT_TO_LIST = (list, tuple, range, *_TYPED_SEQUENCES)
_USE_DTYPE = "Make the array with gpu.dtype()."
_NOUNS = {"b": "a bool", "i": "an integer", "u": "an integer", "f": "a real number"}


class BadValueError(FieldError):
    """A host value that its field cannot take."""


def as_number(item: Element, dialect: Dialect) -> Number:
    """To NumPy a struct is one more scalar, once the dialect has given it a dtype."""
    return item if isinstance(item, Number) else Number(dtype_of(ctype_of(item, dialect)))


def number_of(dtype: np.dtype[Any], value: Any) -> Any:
    """`value` as the Python number that a scalar of `dtype` stores."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    kind = kind_of(dtype)
    if not issubclass(type(value), _ACCEPTED[kind]):
        if not (kind in "fc" and is_small_scalar(value)):
            raise expected(f"{_NOUNS.get(kind, 'a number')} ({dtype})", value)
        value = float(value)
    if kind in "fc":
        try:
            number = complex(value)
            if dtype.char in "fF":
                struct.pack("=ff", number.real, number.imag)
            elif dtype.char == "e":
                struct.pack("=e", number.real)
            elif is_small_float(dtype):
                return float(small_floats.narrowed(number.real, dtype))
        except OverflowError:
            raise BadValueError(f"{_show(value)} does not fit {dtype}.") from None
        return number if dtype.kind == "c" else number.real
    low, high = range_of(dtype)
    if not low <= int(value) <= high:
        raise BadValueError(f"{_show(value)} does not fit {dtype}, which holds {low} to {high}.")
    return int(value)


def constant_named(enum: Any, name: str) -> int | None:
    """`METAL` also stands for `MAT_METAL`, if no other constant ends so."""
    constants = enum.__members__
    if name in constants:
        return int(constants[name])
    ending = "_" + name.upper()
    found = {int(each) for key, each in constants.items() if f"_{key.upper()}".endswith(ending)}
    return found.pop() if len(found) == 1 else None


def enum_number(kind: Number, value: Any) -> int:
    """Text and the members of another enum go by their names, since their numbers may differ."""
    enum: Any = kind.enum
    if isinstance(value, enum) or not isinstance(value, Enum | str):
        if not isinstance(value, _INTEGERS):
            raise expected(enum.__name__, value)
        return int(number_of(kind.dtype, value))
    number = 0
    for member in value if isinstance(value, Flag) else [value]:
        name = str(member.name if isinstance(member, Enum) else member)
        constant = constant_named(enum, name)
        if constant is None:
            raise BadValueError(
                f"{enum.__name__} has no {name!r}. It has {', '.join(enum.__members__)}. "
                "Give one of those, or a plain int."
            )
        number |= constant
    return number


def _enum_numbers(kind: Number, value: Any) -> Any:
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    return [_enum_numbers(kind, each) for each in value] if is_list else enum_number(kind, value)


def given_lanes(kind: Number, value: Any) -> Sequence[Any]:
    """The lanes of a vector, not yet converted."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, (list, tuple)) or len(value) != kind.lanes:
        raise expected(f"{kind.lanes} numbers ({kind.dtype})", value)
    return value


def array_of(item: Number, value: Any) -> NDArray[Any]:
    """`value` as an array of `item`, not copied if it is one: in any byte or memory order."""
    if isinstance(value, Sequence) and not isinstance(value, _TYPED_SEQUENCES):
        array = _from_list(item.dtype, _enum_numbers(item, value) if item.enum else value)
    elif is_tensor(value):
        try:
            array = from_tensor(value)
        except ArgumentError as error:
            raise BadValueError(f"{error}.") from None
    elif isinstance(value, kinds.DeviceArray) or hasattr(value, "__cuda_array_interface__"):
        raise BadValueError(
            "expected a host array, got one on a device. Download it, or if the field is a "
            "pointer, annotate it gpu.Buffer[...] with the same type of element."
        )
    elif type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        raise BadValueError("a masked array would lose its mask. Pass array.filled(value).")
    else:
        array = _from_array_like(item.dtype, value)
    if item.dtype.names:
        _require_fields(item.dtype, array.dtype, "the array")
    elif array.dtype.newbyteorder("=") != item.dtype:
        cure = _conversion(value, array.dtype, item.dtype.name)
        raise BadValueError(f"expected an array of {item.dtype}, got one of {array.dtype}{cure}.")
    if item.lanes > 1 and array.shape[-1:] != (item.lanes,):
        if array.shape != (0,):
            raise BadValueError(f"expected the shape (n, {item.lanes}), got {array.shape}.")
        return array.reshape(0, item.lanes)
    return array


def _conversion(value: Any, given: np.dtype[Any], name: str) -> str:
    written = python_name(name)
    if cure := cures.instead_of_converting(given, name):
        return f"; {cure}"
    if is_tensor(value):
        return f". Convert it with .to(torch.{name})"
    if isinstance(value, bytes | bytearray):
        return f". Read it with np.frombuffer(value, {written})"
    call = f".astype({written})" if hasattr(value, "astype") else f"np.array(value, {written})"
    return f". Convert it with {call}"


def inline_shape(kind: kinds.InlineNumbers) -> tuple[int, ...]:
    return kind.shape + (kind.item.lanes,) * (kind.item.lanes > 1)


def inline_array(kind: kinds.InlineNumbers, value: Any) -> NDArray[Any]:
    shape = inline_shape(kind)
    is_text = isinstance(value, str | bytes) and kind.item.dtype.str[1:] in ("i1", "u1")
    if is_text and len(shape) == 1:
        is_str = isinstance(value, str)
        data = encode(kinds.Text(str), value) + b"\0" if is_str else value
        if len(data) > shape[0]:
            ending = ", with its NUL" * is_str
            raise BadValueError(f"the text takes {len(data)} bytes{ending}; {shape[0]} fit.")
        return np.frombuffer(data.ljust(shape[0], b"\0"), kind.item.dtype)
    array = array_of(kind.item, value)
    if array.shape != shape:
        raise BadValueError(f"expected the shape {shape}, got {array.shape}.")
    return array


def device_bytes(array: NDArray[Any], item: Number, item_size: int) -> NDArray[np.uint8]:
    """The array as the device stores it. It is a view unless order or padding differ."""
    if item_size > item.dtype.itemsize * item.lanes:
        padded = np.zeros((*array.shape[:-1], item_size // item.dtype.itemsize), item.dtype)
        padded[..., : item.lanes] = array
        array = padded
    elif item.dtype.names and (array.dtype != item.dtype or not array.flags.c_contiguous):
        array, given = np.zeros(array.shape, item.dtype), array
        copy_fields(array, given)
    return np.ascontiguousarray(array, item.dtype).reshape(-1).view(np.uint8)


def numbers_at(
    data: Any, offset: int, shape: tuple[int, ...], item: Number, item_size: int, as_list: bool
) -> Any:
    """The reverse of `device_bytes`. An array is a view of `data`, unless it is of bools."""
    dtype, lanes = item.dtype, item.lanes
    array: NDArray[Any]
    if lanes == 1:
        array = np.ndarray(shape, dtype, data, offset)
    else:
        array = np.ndarray((*shape, item_size // dtype.itemsize), dtype, data, offset)[..., :lanes]
    if dtype.kind == "b":
        array = np.asarray(array.view(np.uint8) != 0)
    if not as_list:
        return array
    items = array.tolist()
    if item.enum and array.ndim == 1:
        return [item.enum._value2member_map_.get(each, each) for each in items]
    return list(map(tuple, items)) if array.ndim == 2 and lanes > 1 else items


def as_list(value: Any) -> Any:
    """A list for a deque, an array of objects and the like. Anything else comes back as it is."""
    if isinstance(value, np.ndarray):
        return value.tolist() if value.ndim == 1 and value.dtype == object else value
    is_other = isinstance(value, Sequence) and not isinstance(value, _NOT_TO_LIST)
    return list(value) if is_other else value


def items_of(kind: kinds.Items | kinds.InlineItems, value: Any) -> Sequence[Any]:
    if type(value) is not list:
        value = _other_items(kind, value)
    if isinstance(kind, kinds.InlineItems) and len(value) != kind.count:
        raise BadValueError(f"expected a list of {kind.count} items, got {len(value)}.")
    items: Sequence[Any] = value
    return items


def _other_items(kind: kinds.Items | kinds.InlineItems, value: Any) -> Sequence[Any]:
    if (
        isinstance(value, np.ndarray)
        and value.dtype.names
        and isinstance(kind.item, kinds.Embedded)
    ):
        name = kind.item.spec.name
        cure = f"For that, annotate the field NDArray[{name}]"
        if isinstance(kind, kinds.InlineItems):
            cure = f"Give a list of {name} objects"
        raise BadValueError(f"expected a list, got a structured array. {cure}.")
    value = list(value) if isinstance(value, np.ndarray) and value.ndim > 1 else as_list(value)
    if not isinstance(value, list | tuple):
        raise expected("a list", value)
    return value


def encode(kind: kinds.Text, value: Any) -> bytes:
    if kind.form is bytes and isinstance(value, bytes | bytearray):
        return bytes(value)
    if kind.form is bytes or not isinstance(value, str):
        raise expected(kind.form.__name__, value)
    if "\0" in value:
        raise BadValueError("C would end this text at its NUL character. Use a bytes field.")
    try:
        return value.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise BadValueError(f"the text has no UTF-8 form: {error}.") from None


def _require_fields(wanted: np.dtype[Any], given: np.dtype[Any], where: str) -> None:
    """Fields match by name. Their order, offsets and byte order are put right later."""
    if wanted.names is None:
        if (given.base.newbyteorder("="), given.shape) != (wanted.base, wanted.shape):
            raise BadValueError(f"{where} must be {wanted}, and is {given}. {_USE_DTYPE}")
    elif set(wanted.names) != set(given.names or ()):
        has = ", ".join(given.names) if given.names else f"the dtype {given}"
        raise BadValueError(
            f"{where} must have the fields {', '.join(wanted.names)}, and has {has}. {_USE_DTYPE}"
        )
    for name in wanted.names or ():
        inner, other = wanted[name], given[name]
        if inner.shape == other.shape:
            inner, other = inner.base, other.base
        _require_fields(inner, other, f"the field {name!r} of {where}")


def copy_fields(out: NDArray[Any], array: NDArray[Any]) -> None:
    """NumPy's own assignment goes by position."""
    if out.dtype.names is None:
        out[...] = array
    for name in out.dtype.names or ():
        copy_fields(out[name], array[name])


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
    raise expected(f"an array of {dtype}", value)


def _from_list(dtype: np.dtype[Any], value: Any) -> NDArray[Any]:
    if dtype.names and len(value):
        raise BadValueError(
            f"expected a structured array, got a {type(value).__name__}. {_USE_DTYPE} "
            "For struct objects, annotate the field list[...]."
        )
    try:
        found = numbers_in(value)
    except ArgumentError as error:
        raise BadValueError(f"{error}.") from None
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
    if kind_of(dtype) in "fc" and kind_of(found.dtype) in "biuf" + kind_of(dtype):
        with np.errstate(all="ignore"):
            result = small_floats.converted(found, dtype)
            if not small_floats.overflowed(found, result).any():
                return result
    # NumPy's guess is no use: it makes floats of [1, 2**63], and text of [1, "a"].
    numbers = [number_of(dtype, each) for each in numbers_in(value, object).flat]
    return np.array(numbers, dtype).reshape(found.shape)


def range_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.kind == "i" else (0, (1 << bits) - 1)


def _show(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return str(value) if isinstance(value, np.number) else reprlib.repr(value)


def expected(what: str, value: object) -> BadValueError:
    if value is None:
        return BadValueError(
            f"expected {what}, got None. Only a pointer annotated `| None` may be None."
        )
    shown = f" {_show(value)}" if isinstance(value, (str, list, tuple, *_REALS)) else ""
    return BadValueError(f"expected {what}, got {type(value).__name__}{shown}.")
