"""Turns an OpenCL C program into CUDA C++."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from saferes.errors import CompileError
from saferes.source.options import CompilerOptions
from saferes.source.outline import Outline
from saferes.source.predefined import NOT_FINITE
from saferes.source.preprocessor import Preprocessor
from saferes.source.signature import Request
from saferes.source.tokens import line_directive
from saferes.source.translation.names import BUILT_IN, ENUM, LONG, USER, VECTOR_NAMES, in_cpp
from saferes.source.translation.prelude import prelude
from saferes.source.translation.rewriter import Rewriter
from saferes.source.translation.vectors import CUDA_TWINS
from saferes.structs.c_source import with_opencl_floats
from saferes.structs.ctype import Scalar

_EXTENSIONS = (
    "fp64 byte_addressable_store int64_base_atomics int64_extended_atomics "
    "global_int32_base_atomics global_int32_extended_atomics "
    "local_int32_base_atomics local_int32_extended_atomics"
)
_MACROS = (
    "".join(f"#define cl_khr_{name} 1\n" for name in _EXTENSIONS.split())
    + "".join(f"#define {name} {value}\n" for name, value in NOT_FINITE.items())
    + """
#define __OPENCL_VERSION__ 120
#define __OPENCL_C_VERSION__ 120
#define CL_VERSION_2_0 200
#define CL_VERSION_3_0 300
#define __ENDIAN_LITTLE__ 1
#define NULL 0L
"""
)
_FAST = "-cl-fast-relaxed-math"
# Permissions that need not be used, and options about messages.
_IGNORED = re.compile(
    r"-Werror|-g|-cl-(?:std=CL[\d.]+|mad-enable|no-signed-zeros|unsafe-math-optimizations"
    r"|finite-math-only|denorms-are-zero|opt-disable|kernel-arg-info|strict-aliasing"
    r"|fp32-correctly-rounded-divide-sqrt|uniform-work-group-size)"
)
# Narrowing in braces, a jump past an initialisation, and unused names are all fine in C.
_FLAGS = ("-default-device", "-std=c++20", "--diag-suppress=2361,2362,2363,2364,546,177,550")
# Above -O1, ptxas may merge the four loads of an 8-byte value at this alignment, and lose a part.
_PACKS_TO_TWO = re.compile(
    r"#pragma pack ?\([\w ,]{0,99}\b2 ?\)|\b_*aligned_* (?:\( ){1,9}2[uUlL]* \)"
)
# In tokens. The time that NVRTC takes over debug records grows with the square of a body's length.
_LONG_BODY = 2000


@dataclass(frozen=True)
class Translation:
    text: str
    abridged: str  # Enough to tell what its kernels take.
    contracts: bool  # Whether a multiply and an add may be fused.
    outline: Outline
    packs_to_two: bool

    @property
    def enums(self) -> dict[str, Scalar]:
        """By the names of the typedefs that stand for them."""
        types = self.outline.types
        found = {f"{ENUM}{brace}": enum for brace, enum in types.enums.items()}
        for name, ctype in types.declared.items():
            if isinstance(ctype, Scalar) and ctype.enum:
                found[in_cpp(name)] = ctype
        return found


def translate(request: Request, options: CompilerOptions) -> Translation:
    """A `CompileError` from here has a log of one line."""
    declarations = with_opencl_floats(request.declarations)
    generated = set(re.findall(r"#\s*define\s+(\w+)", declarations))
    declared = set(re.findall(r"\w+", declarations))
    types = set(re.findall(r"typedef (?:struct|union|int) (\w+)", declarations))
    preprocessor = Preprocessor(
        options.include_dirs, lambda name: "1" if name in generated else None
    )
    fast = "#define __FAST_RELAXED_MATH__ 1\n" if _FAST in options.flags else ""
    try:
        preprocessor.feed(_MACROS + fast + options.directives, "<options>")
        for name, text in request.sources:
            preprocessor.feed(text, name)
        outline = Outline(preprocessor.tokens)
        if outline.problems:
            raise outline.problems[0]
        rewriter = Rewriter(preprocessor.tokens, outline, types, declared)
    except RecursionError:
        log = f"{request.filename}: error: macros, types or expressions are nested too deeply"
        raise CompileError(log, log) from None
    body = rewriter.text()
    words = set(re.findall(r"\w+", body))
    own = {function.name for function in outline.functions if not function.is_kernel}
    head = (
        f"{line_directive(1, '<saferes>')}"
        f"namespace {BUILT_IN} {{{prelude(words, bool(declared & VECTOR_NAMES), own)}"
        f"namespace {USER} {{\n{line_directive(1, '<structs>')}{_with_opencl_types(declarations)}\n"
    )
    text = abridged = f"{head}{body}\n}}}}\n"
    if lengthy := [function for function in outline.functions if len(function.body) > _LONG_BODY]:
        abridged = f"{head}{rewriter.text(emptied=lengthy)}\n}}}}\n"
    pragmas = (token.text.split()[2:] for token in preprocessor.tokens if token.text[0] == "#")
    contracts = ["FP_CONTRACT", "OFF"] not in pragmas
    packs_to_two = _PACKS_TO_TWO.search(" ".join(token.text for token in preprocessor.tokens))
    return Translation(text, abridged, contracts, outline, bool(packs_to_two))


def _with_opencl_types(declarations: str) -> str:
    """OpenCL's `long` and `char` are one type each, and each constant has a type of its own."""
    text = declarations.replace("long long ", f"{LONG} ")
    text = re.sub(r"\bsigned char\b", "char", text)
    text = re.sub(r"(?ms)^enum \{$(.*?)^\};", lambda match: _constants(match[1]), text)
    return re.sub(rf"\b(?:{'|'.join(CUDA_TWINS)})\b", lambda match: CUDA_TWINS[match[0]], text)


def _constants(enumerators: str) -> str:
    return re.sub(r"(\w+ = .*),", r"constexpr auto \1;", enumerators)


def nvrtc_flags(given: Sequence[str], translation: Translation) -> list[str]:
    """What the options of an OpenCL compiler come to. It raises as `translate` does."""
    careful = ["-Xptxas=-O1"] * translation.packs_to_two
    return [*_FLAGS, *careful, *_flags(given), *["-fmad=false"] * (not translation.contracts)]


def _flags(given: Sequence[str]) -> Iterator[str]:
    for flag in given:
        if flag == _FAST:
            yield "--use_fast_math"
        elif flag.startswith("-cl-") and not _IGNORED.fullmatch(flag):
            log = f"error: the option {flag} is not translated"
            raise CompileError(log, log)
        elif not _IGNORED.fullmatch(flag):
            yield flag
