"""Which names may be written into generated source."""

from __future__ import annotations

import re

from saferes.errors import LayoutError
from saferes.structs.small_floats import SHORT_FLOATS

_C = """
    _Alignas _Alignof _Atomic _Bool _Complex _Generic _Imaginary _Noreturn _Pragma _Static_assert
    _Thread_local asm auto bool break case char const continue default do double else enum extern
    false float for goto if inline int long register restrict return short signed sizeof static
    struct switch true typedef typeof union unsigned void volatile while
"""
_CUDA = """
    alignas alignof and and_eq bitand bitor catch char16_t char32_t char8_t class co_await
    co_return co_yield compl concept const_cast consteval constexpr constinit decltype delete
    dynamic_cast explicit export friend mutable namespace new noexcept not not_eq nullptr operator
    or or_eq private protected public reinterpret_cast requires static_assert static_cast template
    this thread_local throw try typeid typename using virtual wchar_t xor xor_eq
"""
_OPENCL = """
    constant event_t generic global half intptr_t kernel local pipe ptrdiff_t read_only read_write
    sampler_t size_t uchar uint uintptr_t ulong ushort vec_step write_only
"""
_KEYWORDS = {
    word: language
    for language, words in (("OpenCL C", _OPENCL), ("CUDA C++", _CUDA), ("C", _C))
    for word in words.split()
}
_BUILT_IN = re.compile(
    r"""
    (u?(char|short|int|long)|half|float|double)(2|3|4|8|16) | image[123]d\w*_t
    | __\w* | (SR|CL|CLK|FLT|DBL|cl_khr)_\w+ | sr_(follow|aim)
    | NULL | NAN | INFINITY | MAXFLOAT | HUGE_VALF? | CHAR_BIT
    | (S?CHAR|UCHAR|U?SHRT|U?INT|U?LONG)_(MIN|MAX)
    | M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_[24]|[12]_PI|2_SQRTPI|SQRT2|SQRT1_2)(_F)?
    """,
    re.VERBOSE,
)

# In capitals, and in the C library's or CUDA's headers, most of which nvcc includes by itself.
_OF_HEADERS = re.compile(
    r"""
    FILE | EOF | BUFSIZ | SNAN\w* | NZERO | NFDBITS | (MAJOR|MINOR)_VERSION | PATCH_LEVEL
    | W(NOHANG|UNTRACED|STOPPED|EXITED|CONTINUED|NOWAIT) | (BIG|LITTLE|PDP)_ENDIAN | BYTE_ORDER
    | (FP|FD|HUGE_VAL|PTHREAD|CU|CUDA|CUDART)_\w+ | EXIT_(SUCCESS|FAILURE) | SEEK_(SET|CUR|END)
    | (U?LLONG|U?LONG_LONG|S?SIZE|RAND|PATH|NAME|LINE|IOV|TMP|FILENAME|FOPEN)_(MIN|MAX)
    | (U?INT(8|16|32|64|PTR|MAX)|HALF)_(MIN|MAX) | PIPE_BUF | MAX_(INPUT|CANON) | (LONG|WORD)_BIT
    """,
    re.VERBOSE,
)


def is_free_constant(name: str) -> bool:
    """Whether a global can have the name. One with small letters may be a function's."""
    is_capitals = re.fullmatch("[A-Z][A-Z0-9_]*", name) is not None
    return is_capitals and not (why_no_c_name(name) or _OF_HEADERS.fullmatch(name))


def why_no_c_name(name: str) -> str:
    """Empty if both dialects can take the name, so that one struct serves every device."""
    if not (name.isascii() and name.isidentifier()):
        return "is no C identifier (ASCII letters, digits and _)"
    if name in _KEYWORDS:
        return f"is a keyword in {_KEYWORDS[name]}"
    if _BUILT_IN.fullmatch(name) or any(name == each.opencl for each in SHORT_FLOATS.values()):
        return "is reserved for a built-in type or macro"
    return ""


def require_c_name(name: str, where: str) -> None:
    if reason := why_no_c_name(name):
        raise LayoutError(f"{where}: the name {name!r} {reason}. Choose another.")
