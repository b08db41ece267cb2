"""What a C++ symbol says about a kernel or a global."""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import pairwise

from saferes.errors import UnsupportedError
from saferes.source.scalars import built_in_type
from saferes.source.signature import Parameter, Signature
from saferes.structs.ctype import CType, Opaque, Pointer

_NAMELESS = re.compile(r"(?:_INTERNAL_\w+|_GLOBAL__N_\w+|\(anonymous namespace\))::")
_QUALIFIER = re.compile(r"\b(?:const|volatile|restrict|__restrict)\b")
_SOURCE_PREFIX = re.compile(r"__nv_static_(\d+)_")
_SIMPLE_NAME = re.compile(r"_Z(N?)L?")


def plain_name(symbol: str) -> str:
    """The name that a user would write, such as "ns::fir<float, 8>"."""
    return split_symbol(symbol)[0]


def unqualified_name(symbol: str) -> str:
    return re.sub(r"^(?:\w+::)+", "", plain_name(symbol))


def without_source(symbol: str) -> str:
    """In relocatable code, nvcc starts a static symbol with a name for its source."""
    match = _SOURCE_PREFIX.match(symbol)
    return symbol[match.end() + int(match[1]) + 1 :] if match else symbol


def counterpart(symbol: str, others: Collection[str]) -> str | None:
    """The same function in another compile, where a static one's symbol has another hash."""
    if symbol in others:
        return symbol
    wanted = split_symbol(symbol)
    return next((other for other in others if split_symbol(other) == wanted), None)


def split_symbol(symbol: str) -> tuple[str, list[str] | None]:
    """The plain name, and the spellings of the parameters' types if the symbol has them."""
    symbol = without_source(symbol)
    text = _demangler()(symbol) if symbol.startswith("_Z") else None
    if text is None:
        return _NAMELESS.sub("", _leading_name(symbol)), None
    text = _NAMELESS.sub("", text)
    outside = _outside_brackets(text)
    if not text.endswith(")") or "(" not in outside:
        return text, None
    opening = outside.rindex("(")
    start = outside.rfind(" ", 0, opening) + 1  # A template's result comes first.
    listed = text[opening + 1 : -1]
    commas = [-1, *(m.start() for m in re.finditer(",", _outside_brackets(listed))), len(listed)]
    types = [listed[a + 1 : b].strip() for a, b in pairwise(commas)]
    name = re.sub(r"\b(\d+)u?l{0,2}\b", r"\1", text[start:opening]).replace("> >", ">>")
    return name, types if listed else []


def loaded_signature(symbol: str, sizes: Sequence[int]) -> Signature:
    """The signature of a compiled kernel, of which only the symbol and the sizes are known."""
    name, spellings = split_symbol(symbol)
    if spellings is None or len(spellings) != len(sizes):
        spellings = [""] * len(sizes)
    parameters = (
        _parameter(f"argument {index + 1}", spelling, size)
        for index, (spelling, size) in enumerate(zip(spellings, sizes, strict=True))
    )
    return Signature(name, tuple(parameters), exact_threads=False)


def _parameter(name: str, spelling: str, size: int) -> Parameter:
    ctype = _type(spelling)
    if isinstance(ctype, Pointer) and size == ctype.size:
        held = _outside_brackets(spelling).split("*")[-2]
        return Parameter(name, spelling, "pointer", ctype.target, "const" in held.split())
    if ctype.size == size and not isinstance(ctype, Opaque):
        return Parameter(name, spelling, "value", ctype)
    spelling = spelling or f"{size} bytes"
    return Parameter(name, spelling, "unknown", Opaque(spelling, size))


def _type(spelling: str) -> CType:
    bare = " ".join(_QUALIFIER.sub("", spelling).split())
    if bare.endswith("*"):
        return Pointer(_type(bare[:-1]))
    return built_in_type(bare, "cuda") or Opaque(bare)


def _outside_brackets(text: str) -> str:
    """`text` with whatever is inside brackets blotted out.

    It goes from the right, as a result type on the left may hold a `<` that is no bracket.
    """
    depth, kept = 0, []
    for character in reversed(text):
        depth -= character in "(<["
        kept.append("_" if depth > 0 else character)
        depth += character in ")>]"
    return "".join(reversed(kept))


def _leading_name(symbol: str) -> str:
    """The namespaces and the name alone, where no C++ runtime is there to read the rest."""
    match = _SIMPLE_NAME.match(symbol)
    if not match:
        return symbol
    rest, parts = symbol[match.end() :], list[str]()
    while (length := re.match(r"L?(\d{1,4})", rest)) and (match[1] or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts) if parts and not rest.startswith("I") else symbol


def _demangle_by_llvm(symbol: str) -> str | None:
    try:
        import pycxxfilt
    except ImportError:
        raise UnsupportedError(
            "on Windows, reading the names of C++ kernels needs pycxxfilt: pip install pycxxfilt"
        ) from None
    try:
        text: str | None = pycxxfilt.itanium_demangle(symbol)
    except ValueError:
        return None
    return text


@cache
def _demangler() -> Callable[[str], str | None]:
    if sys.platform == "win32":  # Its C++ runtime knows only Microsoft's names, and not CUDA's.
        return _demangle_by_llvm
    try:
        demangle, free = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"], ctypes.CDLL(None)["free"]
    except (OSError, AttributeError):
        return lambda symbol: None
    demangle.restype, demangle.argtypes = ctypes.c_void_p, [ctypes.c_char_p, *[ctypes.c_void_p] * 3]
    free.restype, free.argtypes = None, [ctypes.c_void_p]

    def run(symbol: str) -> str | None:
        address = demangle(symbol.encode(), None, None, None)
        try:
            return ctypes.string_at(address).decode(errors="replace") if address else None
        finally:
            free(address)

    return run
