"""The macros that the OpenCL C specification defines with one value for every device."""

from __future__ import annotations

import math
from functools import cache

from saferes.source.macros import Macro
from saferes.source.tokens import tokenize

_LIMITS = """
    CHAR_BIT=8 CHAR_MAX=127 CHAR_MIN=(-127-1) SCHAR_MAX=127 SCHAR_MIN=(-127-1) UCHAR_MAX=255
    SHRT_MAX=32767 SHRT_MIN=(-32767-1) USHRT_MAX=65535
    INT_MAX=2147483647 INT_MIN=(-2147483647-1) UINT_MAX=0xffffffffU
    LONG_MAX=0x7fffffffffffffffL LONG_MIN=(-0x7fffffffffffffffL-1) ULONG_MAX=0xffffffffffffffffUL
    FLT_DIG=6 FLT_MANT_DIG=24 FLT_MAX_10_EXP=38 FLT_MAX_EXP=128 FLT_MIN_10_EXP=(-37)
    FLT_MIN_EXP=(-125) FLT_RADIX=2 FLT_MAX=0x1.fffffep127f FLT_MIN=0x1.0p-126f
    FLT_EPSILON=0x1.0p-23f MAXFLOAT=0x1.fffffep127f
    DBL_DIG=15 DBL_MANT_DIG=53 DBL_MAX_10_EXP=308 DBL_MAX_EXP=1024 DBL_MIN_10_EXP=(-307)
    DBL_MIN_EXP=(-1021) DBL_MAX=0x1.fffffffffffffp1023 DBL_MIN=0x1.0p-1022 DBL_EPSILON=0x1.0p-52
    CL_VERSION_1_0=100 CL_VERSION_1_1=110 CL_VERSION_1_2=120
    CLK_LOCAL_MEM_FENCE=1 CLK_GLOBAL_MEM_FENCE=2
"""
# As NVRTC can spell them.
NOT_FINITE = {
    "INFINITY": "__builtin_bit_cast(float, 0x7f800000)",
    "HUGE_VALF": "__builtin_bit_cast(float, 0x7f800000)",
    "HUGE_VAL": "((double)__builtin_bit_cast(float, 0x7f800000))",
    "NAN": "__builtin_bit_cast(float, 0x7fffffff)",
}
_KERNEL_EXEC = (
    "__kernel __attribute__((work_group_size_hint(X, 1, 1))) __attribute__((vec_type_hint(T)))"
)
_MATHS = {
    "M_E": math.e,
    "M_LOG2E": math.log2(math.e),
    "M_LOG10E": math.log10(math.e),
    "M_LN2": math.log(2),
    "M_LN10": math.log(10),
    "M_PI": math.pi,
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
}


def standard_values() -> dict[str, str]:
    values = dict(entry.split("=") for entry in _LIMITS.split())
    for name, value in _MATHS.items():
        values |= {name: repr(value), f"{name}_F": f"{value!r}f"}
    return values


@cache
def standard_macros() -> dict[str, Macro]:
    macros = {name: Macro(tokenize(value)) for name, value in standard_values().items()}
    kernel_exec = Macro(tokenize(_KERNEL_EXEC), ("X", "T"))
    return macros | {"kernel_exec": kernel_exec, "__kernel_exec": kernel_exec}
