"""The built-in number and vector types of both languages, by name."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from saferes.structs.ctype import CType, Dialect, Opaque, Scalar
from saferes.structs.small_floats import holds_other_floats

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
_OPENCL_ALIASES = {"size_t": "ulong", "uintptr_t": "ulong", "ptrdiff_t": "long", "intptr_t": "long"}
_CUDA_ALIASES = {
    "__half": "half",
    "__half2": "half2",
    "complex<float>": "float2",
    "complex<double>": "double2",
}
# These stay `Opaque`, so that a program that passes their bits needs no ml_dtypes.
_SMALL_FLOATS = {
    "__nv_bfloat16": ("bfloat16", 1),
    "__nv_bfloat162": ("bfloat16", 2),
    **{
        f"__nv_fp8{vector}_{form}": (name, lanes)
        for form, name in (("e4m3", "float8_e4m3fn"), ("e5m2", "float8_e5m2"))
        for vector, lanes in (("", 1), ("x2", 2), ("x4", 4))
    },
}
_VECTOR = re.compile(r"([a-z]+?)(1|2|3|4|8|16)?(?:_(?:16|32)a)?")

INTEGER_WORDS = frozenset({"signed", "unsigned", "char", "short", "int", "long"})


def number(code: str, lanes: int = 1) -> Scalar:
    dtype = np.dtype(code)
    return Scalar(dtype, lanes, dtype.itemsize * lanes)


def small_floats_in(ctype: CType) -> tuple[str, int] | None:
    """For CUDA's bfloat16 and 8-bit floats: the name of their dtype, and how many lanes."""
    return _SMALL_FLOATS.get(ctype.name.removesuffix("_raw")) if isinstance(ctype, Opaque) else None


def misreads(ctype: CType, dtype: np.dtype[Any]) -> bool:
    """Whether `ctype` is a small float, and would read other floats of `dtype` as its own."""
    found = small_floats_in(ctype)
    return found is not None and holds_other_floats(dtype, found[0])


def built_in_type(name: str, dialect: Dialect) -> Scalar | None:
    """The type that `name` spells, such as "float4" or "unsigned long"."""
    words = name.split()
    if words and INTEGER_WORDS.issuperset(words):
        width = next((word for word in ("char", "short", "long") if word in words), "int")
        code = _CODES["u" + width if "unsigned" in words else width]
        if dialect == "cuda" and words.count("long") == 1:  # CUDA follows the host here.
            code = "L" if "unsigned" in words else "l"
        return number(np.dtype(code).str)
    if dialect == "cuda":
        name = _CUDA_ALIASES.get(name, name).replace("longlong", "long")
    else:
        name = _OPENCL_ALIASES.get(name, name)
    match = _VECTOR.fullmatch(name)
    if not match or match[1] not in _CODES or (match[1] == "bool" and match[2]):
        return None
    lanes = int(match[2] or 1)
    if (dialect, match[2]) == ("opencl", "1") or (dialect == "cuda" and lanes > 4):
        return None
    dtype = np.dtype(_CODES[match[1]])
    return Scalar(
        dtype, lanes, dtype.itemsize * (4 if (lanes, dialect) == (3, "opencl") else lanes)
    )
