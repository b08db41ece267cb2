"""Between C layouts and NumPy's structured dtypes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from saferes.errors import LayoutError
from saferes.structs import limits
from saferes.structs.ctype import CHAR, Array, CType, Member, Opaque, Scalar, Struct
from saferes.structs.layout import array_of_shape, scalar_of
from saferes.structs.small_floats import kind_of


def dtype_of(ctype: CType) -> np.dtype[Any]:
    """The dtype of a type without pointers. A vector keeps the lane that pads it, if any."""
    match ctype:
        case Scalar(role="complex"):
            return np.dtype(f"c{ctype.size}")
        case Scalar(role="text") | Opaque("void", 1):
            return np.dtype(np.uint8)
        case Scalar(lanes=1):
            return ctype.dtype
        case Scalar():
            return np.dtype((ctype.dtype, (ctype.size // ctype.dtype.itemsize,)))
        case Array():
            item = dtype_of(ctype.item)
            return np.dtype((item.base, (ctype.count, *item.shape)))
        case Struct():
            return np.dtype(
                {
                    "names": [member.name for member in ctype.members],
                    "formats": [_member_dtype(member.type) for member in ctype.members],
                    "offsets": [member.offset for member in ctype.members],
                    "itemsize": ctype.size,
                }
            )
    return np.dtype(f"V{ctype.size}")


def _member_dtype(ctype: CType) -> np.dtype[Any]:
    """A lone vector's padding can be a gap, so that float3 has three lanes on each backend."""
    if isinstance(ctype, Scalar) and ctype.lanes == 3:
        return np.dtype((ctype.dtype, (3,)))
    return dtype_of(ctype)


@lru_cache(maxsize=256)
def struct_of_dtype(dtype: np.dtype[Any]) -> Struct:
    """The layout that a structured dtype has, whether or not a compiler would choose it."""
    if dtype.names is None:
        raise LayoutError(f"{dtype} is not a structured dtype.")
    return _struct(dtype, "dtype", 1)


def _struct(dtype: np.dtype[Any], path: str, depth: int) -> Struct:
    limits.require_nesting(path, depth)
    limits.require_size(path, dtype.itemsize)
    assert dtype.names is not None and dtype.fields is not None
    members = []
    for name in dtype.names:
        part, offset = dtype.fields[name][:2]
        members.append(Member(name, offset, _ctype(part, f"{path}.{name}", depth)))
    return Struct(path, dtype.itemsize, sorted(members, key=lambda member: member.offset))


def _ctype(dtype: np.dtype[Any], path: str, depth: int) -> CType:
    if dtype.subdtype is not None:
        return array_of_shape(_ctype(dtype.base, path, depth), dtype.shape)
    if dtype.names is not None:
        return _struct(dtype, path, depth + 1)
    if dtype.hasobject:
        raise LayoutError(f"{path} holds Python objects, which a device cannot read.")
    if kind_of(dtype) in "biufc":
        return scalar_of(dtype.newbyteorder("="), 1, "opencl")
    if dtype.kind in "mM":
        return scalar_of(np.dtype(np.int64), 1, "opencl")
    if dtype.kind == "S":
        return array_of_shape(CHAR, (dtype.itemsize,))
    return Opaque(str(dtype), dtype.itemsize)
