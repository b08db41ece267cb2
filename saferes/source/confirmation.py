"""Assertions that make the device compiler confirm the types that `Outline` has read.

Those for the kernels' parameters go at the end of the program, so they cost no second compile.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from saferes.source.outline import Outline
from saferes.source.scalars import built_in_type
from saferes.source.tokens import line_directive
from saferes.structs.ctype import Array, CType, Pointer, Scalar, Struct

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_FLOATS = {2: "half", 4: "float", 8: "double"}


class Claim(NamedTuple):
    """That the type which `spelling` names is `ctype`."""

    name: str  # A typedef for it, which later claims use.
    spelling: str
    ctype: CType
    conditions: list[str]
    owner: Struct | str  # What is misread if this is false: a struct, or a type that was named.


def assertions(outline: Outline, macros: Iterable[str]) -> str:
    """Source that compiles only if every type that a kernel's parameter reaches is as read."""
    types = {
        argument.specifiers.spelling: argument.specifiers.type.ctype
        for kernel in outline.kernels.values()
        for argument in kernel.arguments
        if not built_in_type(argument.specifiers.spelling, "opencl")
    }
    return asserted(claims_about(types), macros)


def claims_about(types: Mapping[str, CType]) -> Iterator[Claim]:
    """For `types`, by their spellings, and for all that they reach."""
    waiting: list[tuple[str, CType, Struct | str]] = [(s, ctype, s) for s, ctype in types.items()]
    seen: set[Struct] = set()
    for number, (spelling, ctype, owner) in enumerate(waiting):  # It grows as types are opened.
        if not (ctype.size or isinstance(ctype, Array)):
            continue
        name = f"saferes_type_{number}"
        value = f"(*({name} *)0)"
        conditions = [f"sizeof({name}) == {ctype.size}"] if ctype.size else []
        if isinstance(ctype, Scalar):
            conditions += _identity(name, ctype)
        elif isinstance(ctype, Pointer):
            waiting.append((f"__typeof__(*{value})", ctype.target, owner))
        elif isinstance(ctype, Array):
            waiting.append((f"__typeof__({value}[0])", ctype.item, owner))
        elif isinstance(ctype, Struct):
            owner = ctype
            for member, offset, held in () if ctype in seen else _named_members(ctype, 0):
                conditions.append(f"__builtin_offsetof({name}, {member}) == {offset}")
                waiting.append((f"__typeof__({value}.{member})", held, owner))
            seen.add(ctype)
        yield Claim(name, spelling, ctype, conditions, owner)


def asserted(claims: Iterable[Claim], macros: Iterable[str]) -> str:
    """Source that compiles only if all hold. The compiler's log names those that do not."""
    text = "".join(
        f"typedef {spelling} {name}; "
        f"typedef char {name}_[{' && '.join(conditions) or '1'} ? 1 : -1];\n"
        for name, spelling, _, conditions, _ in claims
    )
    if not text:
        return ""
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
    if scalar.enum:
        return []
    kind, size = scalar.dtype.kind, scalar.dtype.itemsize
    base = {"b": "bool", "f": _FLOATS.get(size), "i": _INTEGERS[size], "u": f"u{_INTEGERS[size]}"}
    spelling = f"{base[kind]}{scalar.lanes if scalar.lanes > 1 else ''}"
    spellings = [spelling, "signed char"] if spelling == "char" else [spelling]
    return [f"({' || '.join(f'__builtin_types_compatible_p({name}, {s})' for s in spellings)})"]
