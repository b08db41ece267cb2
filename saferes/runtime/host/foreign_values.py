"""Values that carry a C type of their own: ctypes scalars, and the handles of `cuda.bindings`."""

from __future__ import annotations

import ctypes
import re
from typing import Any

import numpy as np

TENSOR_MAP = "CUtensorMap"
TENSOR_MAP_BYTES = 128
# The driver's name for each type of the runtime's that is the same thing.
_DRIVER_NAMES = {"cudaTextureObject_t": "CUtexObject", "cudaSurfaceObject_t": "CUsurfObject"}
_HANDLES = {*_DRIVER_NAMES.values(), "CUdeviceptr", TENSOR_MAP}
_VERSION = re.compile(r"_(v\d|st)$")
_DRIVER_INTEGERS = {"cuuint32_t": np.uint32, "cuuint64_t": np.uint64}
_NUMBER_CODES = frozenset("?cbBhHiIlLqQfdP")


def typed_scalar(value: Any) -> Any:
    """A number of ctypes or `cuda.bindings` as the NumPy scalar of its type, or else None."""
    if not isinstance(value, ctypes._SimpleCData):
        integer = _DRIVER_INTEGERS.get(_name_in_bindings(type(value)))
        return integer(int(value)) if integer else None
    code = getattr(value, "_type_", None)
    if code not in _NUMBER_CODES:
        return None
    return np.frombuffer(bytes(value), np.int8 if code == "c" else np.dtype(type(value)))[0]


def untyped(value: Any) -> tuple[Any, str]:
    """The Python number in what `typed_scalar` takes, and how a user gets it."""
    if isinstance(value, ctypes.c_char):
        return ord(value.value), "ord(x.value)"
    if isinstance(value, ctypes._SimpleCData) and value.value is not None:
        return value.value, "its .value"
    return (0, "0") if isinstance(value, ctypes.c_void_p) else (int(value), "int(x)")


def is_address(value: Any) -> bool:
    return isinstance(value, ctypes.c_void_p) or handle_of(type(value)) == "CUdeviceptr"


def handle_named(name: str) -> str | None:
    """The driver's name for the handle that a C or Python type of this name is."""
    name = _VERSION.sub("", _DRIVER_NAMES.get(name, name))
    return name if name in _HANDLES else None


def handle_of(cls: type) -> str | None:
    """The driver's name for the handle that `cls` is, if it is one that kernels take."""
    return handle_named(_name_in_bindings(cls))


def _name_in_bindings(cls: type) -> str:
    for base in cls.__mro__:
        if base.__module__.startswith("cuda.bindings."):
            return base.__name__
    return ""


def tensor_map_bytes(value: Any) -> bytes:
    return ctypes.string_at(value.getPtr(), TENSOR_MAP_BYTES)
