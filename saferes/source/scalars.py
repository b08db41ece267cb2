"""The built-in number and vector types of both languages, by name."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from saferes.structs.ctype import CHAR, CType, Dialect, Enumeration, Flaw, Opaque, Scalar
from saferes.structs.small_floats import SHORT_FLOATS, holds_other_floats

_CODES = {
    "bool": "?",
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "long": "i8",
    "ulong": "u8",
    "half": "f2",
    "float": "f4",
    "double": "f8",
}
# CUDA's `long` is the host's, which has 4 bytes on Windows.
_CUDA_CODES = _CODES | {"long": "l", "ulong": "L", "longlong": "i8", "ulonglong": "u8"}
_OPENCL_ALIASES = {"size_t": "ulong", "uintptr_t": "ulong", "ptrdiff_t": "long", "intptr_t": "long"}
_CUDA_ALIASES = {
    "__half": "half",
    "__half2": "half2",
    "complex<float>": "float2",
    "complex<double>": "double2",
}
# These stay `Opaque`, so that a program that passes their bits needs no ml_dtypes.
_SMALL_FLOATS = {
    **{each.opencl: (name, 1) for name, each in SHORT_FLOATS.items()},
    **{each.cuda: (name, 1) for name, each in SHORT_FLOATS.items() if name != "float16"},
    "__nv_bfloat162": ("bfloat16", 2),
    **{
        each.cuda.replace("fp8", f"fp8x{lanes}"): (name, lanes)
        for name, each in SHORT_FLOATS.items()
        if "fp8" in each.cuda
        for lanes in (2, 4)
    },
}
_OTHER_FLOAT = re.compile(r"__nv_fp(\d)(?:x\d)?_(e\dm(\d))")  # Such as __nv_fp4x2_e2m1.
_VECTOR = re.compile(r"([a-z]+?)(1|2|3|4|8|16)?(?:_(?:16|32)a)?")

FUNCTION = Opaque("a function")
INTEGER_WORDS = frozenset({"signed", "unsigned", "char", "short", "int", "long"})


def number(code: str, lanes: int = 1) -> Scalar:
    dtype = np.dtype(code)
    return Scalar(dtype, lanes, dtype.itemsize * lanes)


def bit_field(name: str) -> Flaw:
    return Flaw(name, "is a bit-field" if name else "has a bit-field without a name")


def enum_type(name: str, constants: Iterable[tuple[str, int]], integer: Scalar) -> Scalar:
    return replace(integer, role="number", enum=Enumeration(name, tuple(constants)))


def small_floats_in(ctype: CType) -> tuple[str, int] | None:
    """For a short float that is `Opaque`: the name of their dtype, and how many lanes."""
    return _SMALL_FLOATS.get(ctype.name.removesuffix("_raw")) if isinstance(ctype, Opaque) else None


def union_name(tag: str) -> str:
    """What to call the contents of a union. One that stands for a short float keeps its name."""
    return tag if tag in _SMALL_FLOATS else "a union"


def float_name(ctype: CType) -> str | None:
    """The name of the dtype of any float that is `Opaque`."""
    if found := small_floats_in(ctype):
        return found[0]
    match = _OTHER_FLOAT.fullmatch(ctype.name) if isinstance(ctype, Opaque) else None
    return f"float{match[1]}_{match[2]}fn{'u' * (match[3] == '0')}" if match else None


def misreads(ctype: CType, dtype: np.dtype[Any]) -> bool:
    """Whether `ctype` is such a float, and would read other floats of `dtype` as its own."""
    name = float_name(ctype)
    return name is not None and holds_other_floats(dtype, name)


def built_in_type(name: str, dialect: Dialect) -> Scalar | None:
    """The type that `name` spells, such as "float4" or "unsigned long"."""
    if name == "char":
        return CHAR
    words, codes = name.split(), _CUDA_CODES if dialect == "cuda" else _CODES
    if words and INTEGER_WORDS.issuperset(words):
        width = next((word for word in ("char", "short", "long") if word in words), "int")
        if dialect == "cuda" and words.count("long") == 2:
            width = "longlong"
        code = codes["u" + width if "unsigned" in words else width]
        return number(np.dtype(code).str)
    name = (_CUDA_ALIASES if dialect == "cuda" else _OPENCL_ALIASES).get(name, name)
    match = _VECTOR.fullmatch(name)
    if not match or match[1] not in codes or (match[1] == "bool" and match[2]):
        return None
    lanes = int(match[2] or 1)
    if (dialect, match[2]) == ("opencl", "1") or (dialect == "cuda" and lanes > 4):
        return None
    dtype = np.dtype(codes[match[1]])
    return Scalar(
        dtype, lanes, dtype.itemsize * (4 if (lanes, dialect) == (3, "opencl") else lanes)
    )
