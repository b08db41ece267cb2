"""Values that carry a C type of their own: ctypes scalars, and the handles of `cuda.bindings`."""

from __future__ import annotations

import ctypes
import re
from typing import Any

import numpy as np

TENSOR_MAP = "CUtensorMap"
_TENSOR_MAP_BYTES = 128
# The driver's name for each type of the runtime's that is the same thing.
_DRIVER_NAMES = {"cudaTextureObject_t": "CUtexObject", "cudaSurfaceObject_t": "CUsurfObject"}
_HANDLES = {*_DRIVER_NAMES.values(), "CUdeviceptr", TENSOR_MAP}
_VERSION = re.compile(r"_(v\d|st)$")
_NUMBER_CODES = frozenset("?cbBhHiIlLqQfdP")


def from_ctypes(value: Any) -> Any:
    """A ctypes number as the NumPy scalar of its type, and None for anything else."""
    if not isinstance(value, ctypes._SimpleCData):
        return None
    code = getattr(value, "_type_", None)
    if code not in _NUMBER_CODES:
        return None
    return np.frombuffer(bytes(value), np.int8 if code == "c" else np.dtype(type(value)))[0]


def handle_named(name: str) -> str | None:
    """The driver's name for the handle that a C or Python type of this name is."""
    name = _VERSION.sub("", _DRIVER_NAMES.get(name, name))
    return name if name in _HANDLES else None


def handle_of(cls: type) -> str | None:
    """The driver's name for the handle that `cls` is, if it is one that kernels take."""
    for base in cls.__mro__:
        if base.__module__.startswith("cuda.bindings."):
            return handle_named(base.__name__)
    return None


def tensor_map_bytes(value: Any) -> bytes:
    return ctypes.string_at(value.getPtr(), _TENSOR_MAP_BYTES)
