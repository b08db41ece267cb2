"""C types as laid out for one device, whether they come from Python or from a compiler."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Dialect = Literal["opencl", "cuda"]


@dataclass(frozen=True)
class Target:
    """What decides a layout: the backend's language rules, and how pointers are stored."""

    dialect: Dialect
    real_pointers: bool = True


@dataclass(frozen=True)
class Enumeration:
    name: str
    constants: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Scalar:
    """A number, or a vector of `lanes` of them. `size` includes the padding of 3-lane vectors."""

    dtype: np.dtype[Any]
    lanes: int
    size: int
    role: Literal["number", "text", "complex"] = field(default="number", compare=False)
    # For a parameter, the typedefs that it was declared through. None where nothing tells.
    typedefs: tuple[str, ...] | None = field(default=None, compare=False)
    enum: Enumeration | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Pointer:
    target: CType
    size: int = 8


@dataclass(frozen=True)
class Array:
    item: CType
    count: int
    size: int


@dataclass(frozen=True)
class Member:
    name: str
    offset: int
    type: CType


@dataclass(frozen=True)
class Flaw:
    """Why no class can stand for a struct. `reason` reads on from the field's name."""

    field: str  # Empty where the struct as a whole is at fault.
    reason: str


@dataclass(eq=False)
class Struct:
    """Compared by identity, since pointers may lead back to it."""

    name: str
    size: int
    members: list[Member] = field(default_factory=list, repr=False)
    alignment: int = field(default=1, repr=False)
    is_union: bool = field(default=False, repr=False)
    # The next two are for one that was read from source.
    flaw: Flaw | None = field(default=None, repr=False)
    aliases: set[str] = field(default_factory=set, repr=False)  # The typedefs that were met.


@dataclass(frozen=True)
class Opaque:
    """`void`, or a type known only by its name and perhaps its size (else 0)."""

    name: str
    size: int = 0


CType = Scalar | Pointer | Array | Struct | Opaque

CHAR = Scalar(np.dtype(np.int8), 1, 1, "text")


def alignment_of(ctype: CType, dialect: Dialect) -> int:
    """The alignment that the device's compiler gives `ctype`."""
    match ctype:
        case Scalar() if dialect == "cuda":
            return ctype.dtype.itemsize if ctype.lanes == 3 else min(ctype.size, 16)
        case Scalar() | Pointer():
            return ctype.size
        case Array():
            return alignment_of(ctype.item, dialect)
        case Struct():
            return ctype.alignment
    return 1


def contains_pointers(ctype: CType) -> bool:
    pending, seen = [ctype], set()
    while pending:
        part = pending.pop()
        if isinstance(part, Pointer):
            return True
        if isinstance(part, Array):
            pending.append(part.item)
        elif isinstance(part, Struct) and part not in seen:
            seen.add(part)
            pending += [member.type for member in part.members]
    return False


def definition_order(roots: Iterable[Struct]) -> list[Struct]:
    """Every struct that `roots` reach, each after those that it needs the size of."""
    ordered: dict[Struct, None] = {}
    started: set[Struct] = set()
    pending = list(roots)

    def visit(ctype: CType) -> None:
        if isinstance(ctype, Array):
            visit(ctype.item)
        elif isinstance(ctype, Pointer):
            if isinstance(ctype.target, Struct):
                pending.append(ctype.target)
            else:
                visit(ctype.target)
        elif isinstance(ctype, Struct) and ctype not in started:
            started.add(ctype)
            for member in ctype.members:
                visit(member.type)
            ordered[ctype] = None

    for struct in pending:
        visit(struct)
    return list(ordered)


def overlapping_groups(struct: Struct) -> list[list[Member]]:
    """Each run of members that share bytes. All of a union is one."""
    groups: list[list[Member]] = []
    end = 0
    for member in sorted(struct.members, key=lambda member: member.offset):
        if member.type.size:
            if member.offset >= end:
                groups.append([])
            groups[-1].append(member)
            end = max(end, member.offset + member.type.size)
    return [group for group in groups if len(group) > 1 or struct.is_union]


def shared_names(struct: Struct) -> list[str]:
    return [member.name for group in overlapping_groups(struct) for member in group]


def without_arrays(ctype: CType) -> CType:
    while isinstance(ctype, Array):
        ctype = ctype.item
    return ctype


def shape_of(ctype: CType) -> tuple[int, ...]:
    return (ctype.count, *shape_of(ctype.item)) if isinstance(ctype, Array) else ()


def member_at(struct: Struct, path: str) -> Member | None:
    """The member `n`, or `dims.n` of an embedded struct, with its offset in `struct`."""
    ctype: CType = struct
    offset = 0
    for name in path.split("."):
        members = ctype.members if isinstance(ctype, Struct) else ()
        member = next((each for each in members if each.name == name), None)
        if member is None:
            return None
        ctype, offset = member.type, offset + member.offset
    return Member(path, offset, ctype)


def round_up(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment
