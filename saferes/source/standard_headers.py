"""Stand-ins for the C headers that CUDA source includes by habit, and that NVRTC lacks."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Sequence

from saferes.source.predefined import NOT_FINITE, standard_values

_INCLUDED = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](?:(\w+)\.h|c(\w+))[>"]', re.MULTILINE)
_MATHS = """abs fabs fmod fmin fmax fma exp exp2 expm1 log log2 log10 log1p pow sqrt cbrt hypot sin
    cos tan asin acos atan atan2 sinh cosh tanh erf erfc tgamma lgamma ceil floor trunc round rint
    copysign isnan isinf isfinite"""
_SIZED = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_WIDTHS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_LONG_BITS = 8 * struct.calcsize("l")  # CUDA's is the host's.
_VALUES = {
    **standard_values(),
    **NOT_FINITE,
    "LONG_MAX": f"{2 ** (_LONG_BITS - 1) - 1:#x}L",
    "LONG_MIN": f"(-{2 ** (_LONG_BITS - 1) - 1:#x}L - 1)",
    "ULONG_MAX": f"{2**_LONG_BITS - 1:#x}UL",
    "LLONG_MAX": "0x7fffffffffffffffLL",
    "LLONG_MIN": "(-0x7fffffffffffffffLL - 1)",
    "ULLONG_MAX": "0xffffffffffffffffULL",
}
_LIMITS = r"[SUL]*(?:CHAR|SHRT|INT|LONG)_"
_CONSTANTS = rf"M_(?!.*_F$)|{'|'.join(NOT_FINITE)}"
# What kernels use of <cuda.h>. The rest is the driver's host functions, which NVRTC refuses.
_DRIVER_TYPES = {
    "CUdeviceptr": "unsigned long long",
    "CUtexObject": "unsigned long long",
    "CUsurfObject": "unsigned long long",
    "CUtensorMap": """struct CUtensorMap_st {
        alignas(__CUDACC_VER_MAJOR__ < 13 ? 64 : 128) unsigned long long opaque[16];
    }""",
}
_DRIVER_VALUES = {
    "CUDA_VERSION": "(__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)",
    "CU_TENSOR_MAP_NUM_QWORDS": "16",
}
_DECLARED_TWICE = re.compile(r"error.*(?:redeclar|already been|elaborated|incompatible with).*")


def _macros(values: dict[str, str], pattern: str = "") -> str:
    return "".join(
        f"#ifndef {name}\n#define {name} {value}\n#endif\n"
        for name, value in values.items()
        if re.match(pattern, name)
    )


def _in_std(names: Iterable[str]) -> str:
    return f"namespace std {{ {' '.join(f'using ::{name};' for name in names)} }}\n"


def _integers() -> str:
    names = [*_SIZED, "intptr_t", "uintptr_t"]
    own = "".join(
        f"typedef signed {word} int{bits}_t; typedef unsigned {word} uint{bits}_t;\n"
        for bits, word in _WIDTHS.items()
    )
    limits = {}
    for bits in _WIDTHS:
        limits[f"INT{bits}_MAX"] = str(2 ** (bits - 1) - 1)
        limits[f"INT{bits}_MIN"] = f"(-INT{bits}_MAX - 1)"
        limits[f"UINT{bits}_MAX"] = f"{2**bits - 1}{'U' * (bits > 16)}"
    # The toolkit's own, where it is installed, so that the two never disagree.
    return (
        "#if __has_include(<cuda/std/cstdint>)\n#include <cuda/std/cstdint>\n"
        + "".join(f"using cuda::std::{name};\n" for name in names)
        + f"#else\n{own}typedef int64_t intptr_t; typedef uint64_t uintptr_t;\n#endif\n"
        + _in_std(names)
        + _macros(limits)
    )


def _driver() -> str:
    """A source may have its own type of any of these names. A refusal tells."""
    return _macros(_DRIVER_VALUES) + "".join(
        f"#if !defined(SAFERES_OWN_{name}) && !defined({name})\ntypedef {held} {name};\n#endif\n"
        for name, held in _DRIVER_TYPES.items()
    )


def _texts() -> dict[str, str]:
    return {
        "assert": "",
        "cuda": _driver(),
        "stdbool": "",
        "stdio": _in_std(["printf"]),
        "stdlib": _in_std(["abs", "malloc", "free", "size_t"]),
        "string": _in_std(["memcpy", "memset", "size_t"]),
        "stddef": _in_std(["size_t", "ptrdiff_t"]),
        "stdint": _integers(),
        "inttypes": _integers(),
        "float": _macros(_VALUES, "FLT_|DBL_"),
        "limits": _macros(_VALUES, _LIMITS),
        "math": _macros(_VALUES, _CONSTANTS) + _in_std(_MATHS.split()),
    }


def implicit_definitions(log: str) -> list[str]:
    """Source for the names that NVRTC's `log` misses, and that nvcc gives with no `#include`.

    For a type of <cuda.h> that is declared twice, it is source that withdraws the stand-in's.
    """
    twice = " ".join(_DECLARED_TWICE.findall(log))
    found = [f"#define SAFERES_OWN_{name}\n" for name in _DRIVER_TYPES if name in twice]
    for name in re.findall(r'identifier "(\w+)" is undefined', log):
        if name in ("uint", "ushort", "ulong"):
            found.append(f"typedef unsigned {name[1:]} {name};\n")
        elif name in _SIZED:
            found.append(_integers())
        elif name in _VALUES and re.match(f"{_LIMITS}|{_CONSTANTS}", name):
            found.append(_macros({name: _VALUES[name]}))
    return list(dict.fromkeys(found))


def stand_ins(sources: Sequence[str]) -> dict[str, str]:
    """The text of each such header that `sources` include, by its name."""
    asked = {match for source in sources for match in _INCLUDED.findall(source)}
    texts = _texts() if asked else {}
    return {
        f"{plain}.h" if plain else f"c{prefixed}": (
            f"#ifndef SAFERES_{stem}\n#define SAFERES_{stem}\n{texts[stem]}#endif\n"
        )
        for plain, prefixed in sorted(asked)
        if (stem := plain or prefixed) in texts
    }
