"""CUDA C++ that makes the compiler record what a kernel's own debug records leave out."""

from __future__ import annotations

import re
from collections.abc import Sequence

from saferes.source.tokens import line_directive

PROBE = "saferes_probe"

# A call puts the layout of what its argument points to on record, if that is defined.
NEED = """
template <class saferes_T, int = sizeof(saferes_T)>
__device__ void saferes_need(saferes_T *volatile saferes_p, int) { saferes_p = saferes_p + 1; }
template <class saferes_T> __device__ void saferes_need(saferes_T *, long) {}
"""
_HELPERS = """
template <int I, class A, class... Rest> struct saferes_nth : saferes_nth<I - 1, Rest...> {};
template <class A, class... Rest> struct saferes_nth<0, A, Rest...> { typedef A type; };
template <int I, class... A>
__device__ typename saferes_nth<I, A...>::type &saferes_argument(void (*)(A...));
template <class T> __device__ T saferes_value(const volatile T &);
"""


def part(number: int) -> str:
    """Begins a part of a probe that `blamed_parts` can name."""
    return line_directive(1, f"<type {number}>")


def blamed_parts(log: str) -> set[int]:
    errors = re.split(r"(?m)^(?=\S+.*: (?:\w+ )?(?:error|warning)\b)", log)
    said = (error for error in errors if not re.match(r".*: warning\b", error))
    return {int(number) for error in said for number in re.findall(r"<type (\d+)>", error)}


def argument(address: str, index: int) -> str:
    """An expression of the type of a parameter, given one for the kernel's address."""
    return f"saferes_argument<{index}>({address})"


def probe(structs: Sequence[str], enums: Sequence[str]) -> str:
    """A kernel that needs the layout of each of `structs`, and takes the integer of each enum."""
    parameters = ", ".join(f"__underlying_type(decltype(saferes_value({e})))" for e in enums)
    body = "".join(f"{part(i)}saferes_need((decltype(&{s}))0, 0);\n" for i, s in enumerate(structs))
    return (
        f"\n\n{line_directive(1, '<saferes>')}{NEED}{_HELPERS}"
        f'extern "C" __global__ void {PROBE}({parameters}) {{\n{body}}}\n'
    )
