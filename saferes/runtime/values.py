"""Turning host values into the numbers and bytes that by-value parameters take."""

from __future__ import annotations

import numbers
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from saferes.errors import ArgumentError
from saferes.lifetime.owner import whole_number
from saferes.runtime import hostdata
from saferes.structs.ctype import Scalar


class Misfit(Exception):
    """An argument does not fit its parameter. The text says what to do, if that is not plain."""


@dataclass(frozen=True)
class Local:
    """Room in each work-group's local memory."""

    count: int
    dtype: Any


def local(count: int, dtype: DTypeLike | type) -> Local:
    """An argument for an OpenCL C `__local` pointer: `count` elements for each work-group."""
    return Local(whole_number("the count of gpu.local()", count, least=1), dtype)


def number(value: Any, dtype: np.dtype[Any]) -> int | float:
    """`value` for a parameter of `dtype`. Floats are rounded, and integers never change."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.bool_):
        value = bool(value)
    if not isinstance(value, numbers.Real) or isinstance(value, np.timedelta64):
        raise Misfit("it takes a number")
    try:
        return _floating(value, dtype) if dtype.kind == "f" else _integer(value, dtype)
    except (OverflowError, ValueError, struct.error):
        raise Misfit(f"that does not fit {dtype}") from None


def _floating(value: Any, dtype: np.dtype[Any]) -> float:
    result = float(value)
    (stored,) = struct.unpack(f"={dtype.char}", struct.pack(f"={dtype.char}", result))
    if isinstance(value, numbers.Integral) and stored != int(value):
        raise Misfit(f"{dtype} would round that integer; pass float(x) if that is fine")
    return result


def _integer(value: Any, dtype: np.dtype[Any]) -> int:
    result = int(value)
    if result != value:
        raise Misfit("that is not a whole number")
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= result <= high:
        raise Misfit(f"{dtype} holds {low} to {high}")
    return result


def vector(value: Any, ctype: Scalar) -> bytes:
    if isinstance(value, complex | np.complexfloating):
        value = (value.real, value.imag)
    elif isinstance(value, np.void | np.ndarray) and value.dtype.names and not value.ndim:
        value = value.item()[: ctype.lanes]  # One of pyopencl's vectors.
    try:
        lanes = hostdata.as_array(value, ctype.dtype)
    except ArgumentError as error:
        raise Misfit(str(error)) from None
    if lanes.shape not in ((ctype.lanes,), (ctype.size // lanes.itemsize,)):
        raise Misfit(f"it takes {ctype.lanes} numbers")
    return lanes.tobytes().ljust(ctype.size, b"\0")


def numpy_bytes(value: Any, size: int) -> bytes:
    """For a parameter whose type is unknown. `size` is 0 if that is unknown too."""
    if not isinstance(value, np.generic | np.ndarray) or value.ndim or value.dtype.hasobject:
        raise Misfit("its type is unknown, so it takes a NumPy scalar, such as np.int32(1)")
    if size not in (0, value.nbytes):
        raise Misfit(f"it takes {size} bytes, not {value.nbytes}")
    return hostdata.as_array(value).tobytes()
