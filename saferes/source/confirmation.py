"""Assertions that make the device compiler confirm the types that `Outline` has read.

They go at the end of the program, so asking costs no second compile and no launch.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from saferes.source.declarators import ENUM
from saferes.source.outline import Outline
from saferes.source.scalars import built_in_type
from saferes.source.tokens import line_directive
from saferes.structs.ctype import Array, CType, Pointer, Scalar, Struct

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_FLOATS = {2: "half", 4: "float", 8: "double"}


def assertions(outline: Outline, macros: Iterable[str]) -> str:
    """Source that compiles only if every type that a kernel's parameter reaches is as read."""
    waiting = list(
        {
            argument.specifiers.spelling: argument.specifiers.type.ctype
            for kernel in outline.kernels.values()
            for argument in kernel.arguments
            if not built_in_type(argument.specifiers.spelling, "opencl")
        }.items()
    )
    seen: set[Struct] = set()
    written = []
    for number, (spelling, ctype) in enumerate(waiting):  # It grows as types are opened.
        if not (ctype.size or isinstance(ctype, Array)):
            continue
        name = f"saferes_type_{number}"
        value = f"(*({name} *)0)"
        claims = [f"sizeof({name}) == {ctype.size}"] if ctype.size else []
        if isinstance(ctype, Scalar):
            claims += _identity(name, ctype)
        elif isinstance(ctype, Pointer):
            waiting.append((f"__typeof__(*{value})", ctype.target))
        elif isinstance(ctype, Array):
            waiting.append((f"__typeof__({value}[0])", ctype.item))
        elif isinstance(ctype, Struct) and ctype not in seen:
            seen.add(ctype)
            for member, offset, held in _named_members(ctype, 0):
                claims.append(f"__builtin_offsetof({name}, {member}) == {offset}")
                waiting.append((f"__typeof__({value}.{member})", held))
        condition = " && ".join(claims) or "1"
        written.append(f"typedef {spelling} {name}; typedef char {name}_[{condition} ? 1 : -1];\n")
    if not written:
        return ""
    text = "".join(written)
    hiding = sorted(set(re.findall(r"\w+", text)).intersection(macros))
    undefined = "".join(f"#undef {macro}\n" for macro in hiding)
    return f"\n\n{line_directive(1, '<saferes>')}{undefined}{text}"


def _named_members(struct: Struct, base: int) -> Iterator[tuple[str, int, CType]]:
    for member in struct.members:
        if member.name:
            yield member.name, base + member.offset, member.type
        elif isinstance(member.type, Struct):
            yield from _named_members(member.type, base + member.offset)


def _identity(name: str, scalar: Scalar) -> list[str]:
    if scalar is ENUM:
        return []
    kind, size = scalar.dtype.kind, scalar.dtype.itemsize
    base = {"b": "bool", "f": _FLOATS.get(size), "i": _INTEGERS[size], "u": f"u{_INTEGERS[size]}"}
    spelling = f"{base[kind]}{scalar.lanes if scalar.lanes > 1 else ''}"
    spellings = [spelling, "signed char"] if spelling == "char" else [spelling]
    return [f"({' || '.join(f'__builtin_types_compatible_p({name}, {s})' for s in spellings)})"]
