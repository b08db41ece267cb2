"""Checks one host value against the kind of its field, and converts it where that loses nothing."""

from __future__ import annotations

import reprlib
import struct
from array import array as TypedArray
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes.errors import ArgumentError
from saferes.structs import kinds, small_floats
from saferes.structs.ctype import Dialect, alignment_of
from saferes.structs.dtypes import dtype_of
from saferes.structs.kinds import Element, FieldKind, Number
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


class BadValueError(Exception):
    """Says what is wrong. The caller finds out where, and raises the error that users see."""


def check(kind: FieldKind, value: Any, dialect: Dialect) -> None:
    """Judge `value` itself, but not the structs or items in it."""
    if value is None and getattr(kind, "optional", False):
        return
    match kind:
        case Number():
            lanes_of(kind, value)
        case kinds.Embedded() | kinds.StructLink():
            require_instance(kind.spec, value)
        case kinds.InlineNumbers():
            inline_array(kind, value)
        case kinds.InlineItems() | kinds.Items():
            items_of(kind, value)
        case kinds.Numbers():
            array_of(as_number(kind.item, dialect), value)
        case kinds.Text():
            encode(kind, value)
        case kinds.OnDevice():
            require_buffer(kind.item, value, dialect)


def as_number(item: Element, dialect: Dialect) -> Number:
    """To NumPy a struct is one more scalar, once the dialect has given it a dtype."""
    return item if isinstance(item, Number) else Number(dtype_of(ctype_of(item, dialect)))


def count_of(kind: FieldKind, value: Any) -> int:
    """The number of C elements behind a pointer."""
    if value is None:
        return 0
    if isinstance(value, str):
        return len(value.encode(errors="surrogateescape"))
    if isinstance(kind, kinds.OnDevice) and isinstance(value, kinds.DeviceArray):
        return value.size // (value.shape[-1] or 1) if kind.item.lanes > 1 else value.size
    if isinstance(kind, kinds.Numbers) and not isinstance(value, bytes):
        return (
            int(value.numel() if is_tensor(value) else np.size(_listed(value))) // kind.item.lanes
        )
    return len(value)


def _listed(value: Any) -> Any:
    return numbers_in(value) if isinstance(value, list | tuple) else value


def number_of(dtype: np.dtype[Any], value: Any) -> Any:
    """`value` as the Python number that a scalar of `dtype` stores."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    kind = kind_of(dtype)
    if not issubclass(type(value), _ACCEPTED[kind]):
        if not (kind in "fc" and is_small_scalar(value)):
            raise _expected(f"{_NOUNS.get(kind, 'a number')} ({dtype})", value)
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
    low, high = _range_of(dtype)
    if not low <= int(value) <= high:
        raise BadValueError(f"{_show(value)} does not fit {dtype}, which holds {low} to {high}.")
    return int(value)


def lanes_of(kind: Number, value: Any) -> Sequence[Any]:
    """The C numbers of one scalar, vector or complex number."""
    if kind.lanes == 1:
        number = number_of(kind.dtype, value)
        return (number.real, number.imag) if kind.dtype.kind == "c" else (number,)
    return [number_of(kind.dtype, lane) for lane in given_lanes(kind, value)]


def given_lanes(kind: Number, value: Any) -> Sequence[Any]:
    """The lanes of a vector, not yet converted."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, (list, tuple)) or len(value) != kind.lanes:
        raise _expected(f"{kind.lanes} numbers ({kind.dtype})", value)
    return value


def array_of(item: Number, value: Any) -> NDArray[Any]:
    """`value` as an array of `item`, not copied if it is one: in any byte or memory order."""
    if isinstance(value, Sequence) and not isinstance(value, _TYPED_SEQUENCES):
        array = _from_list(item.dtype, value)
    elif is_tensor(value):
        try:
            array = from_tensor(value)
        except ArgumentError as error:
            raise BadValueError(f"{error}.") from None
    elif isinstance(value, kinds.DeviceArray) or hasattr(value, "__cuda_array_interface__"):
        raise BadValueError(
            "expected a host array, got one on a device. "
            "To point at a Buffer, annotate the field "
            f"gpu.Buffer[{'...' if item.dtype.names else python_name(item.dtype.name)}]."
        )
    elif type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        raise BadValueError("a masked array would lose its mask. Pass array.filled(value).")
    else:
        array = _from_array_like(item.dtype, value)
    if item.dtype.names:
        _require_fields(item.dtype, array.dtype, "the array")
    elif array.dtype.newbyteorder("=") != item.dtype:
        name = item.dtype.type.__name__
        cure = f"to(torch.{item.dtype})" if is_tensor(value) else f"astype({python_name(name)})"
        raise BadValueError(
            f"expected an array of {item.dtype}, got one of {array.dtype}. Convert it with .{cure}."
        )
    if item.lanes > 1 and array.shape[-1:] != (item.lanes,):
        if array.shape != (0,):
            raise BadValueError(f"expected the shape (n, {item.lanes}), got {array.shape}.")
        return array.reshape(0, item.lanes)
    return array


def inline_shape(kind: kinds.InlineNumbers) -> tuple[int, ...]:
    return kind.shape + (kind.item.lanes,) * (kind.item.lanes > 1)


def inline_array(kind: kinds.InlineNumbers, value: Any) -> NDArray[Any]:
    array = array_of(kind.item, value)
    shape = inline_shape(kind)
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
        _copy_fields(array, given)
    return np.ascontiguousarray(array, item.dtype).reshape(-1).view(np.uint8)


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
        raise BadValueError(
            "expected a list, got a structured array. "
            f"For that, annotate the field NDArray[{kind.item.spec.name}]."
        )
    value = list(value) if isinstance(value, np.ndarray) and value.ndim > 1 else as_list(value)
    if not isinstance(value, list | tuple):
        raise _expected("a list", value)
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


def require_instance(spec: kinds.StructSpec, value: object) -> None:
    """A subclass that is a struct of its own has another layout, and would lose its fields."""
    if kinds.spec_of(type(value)) is not spec:
        if type(value).__name__ == spec.name:
            raise BadValueError(
                f"got an instance of another class named {spec.name}. "
                "If it was defined again, define again the structs that refer to it."
            )
        raise _expected(spec.name, value)


def require_buffer(item: Element, value: object, dialect: Dialect) -> None:
    """It is used where it lies, so nothing about it can be converted."""
    ctype = ctype_of(item, dialect)
    element = dtype_of(ctype)
    name = item.dtype if isinstance(item, Number) else item.spec.name
    if not isinstance(value, kinds.DeviceArray):
        raise _expected(f"a gpu.Buffer of {name}, such as upload() gives", value)
    if value.dtype != element.base:
        spelling = python_name(str(name)) if isinstance(item, Number) else name
        raise BadValueError(
            f"expected a Buffer of {name}, got one of {value.dtype}. "
            f"Make it with upload(array, {spelling})."
        )
    if element.shape and value.shape[-1:] != element.shape:
        width = element.shape[0]
        raise BadValueError(
            f"expected a Buffer of the shape (n, {width}), got {value.shape}. "
            + (
                f"Use reshape(-1, {width})."
                if width == item.lanes
                else "Add OpenCL's padding lane."
            )
        )
    if value._address % (alignment := alignment_of(ctype, dialect)):
        raise BadValueError(
            f"the view does not start at a multiple of {alignment} bytes, as its elements must. "
            "Slice it at whole elements, or copy_from() it into a new Buffer."
        )


def require_countable(dtype: np.dtype[Any], count: int) -> None:
    if count > _range_of(dtype)[1]:
        raise BadValueError(f"the length {count:,} does not fit {dtype}. Use a wider integer.")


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


def _copy_fields(out: NDArray[Any], array: NDArray[Any]) -> None:
    """NumPy's own assignment goes by position."""
    if out.dtype.names is None:
        out[...] = array
    for name in out.dtype.names or ():
        _copy_fields(out[name], array[name])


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
