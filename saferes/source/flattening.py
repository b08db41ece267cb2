"""Brings a compiler's types into the form that a class or a dtype can have."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from saferes.source.flaws import Flaws, is_empty, said
from saferes.source.layouts import OFFSET_TARGET
from saferes.source.scalars import enum_type, number, small_floats_in, union_name
from saferes.source.translation.names import RENAMED
from saferes.structs.ctype import Array, CType, Member, Opaque, Pointer, Scalar, Struct
from saferes.structs.layout import array_of_shape
from saferes.structs.small_floats import small_float


class Flattener:
    """Copies types that have no flaw. Each struct is copied once, so cycles stay cycles.

    In a copy, every type has a name, the members of bases and of anonymous structs are the
    struct's own, and those without data are gone. A pointer to a type with a flaw leads to an
    `Opaque`, whose name says what is wrong.
    """

    def __init__(self, typedefs: Mapping[str, str]) -> None:
        """`typedefs` has the name to use in place of each tag."""
        self.flaws = Flaws()
        self._typedefs = typedefs
        self._copies: dict[Struct, Struct] = {}
        self._unfilled: list[Struct] = []

    def whole(self, ctype: CType, name: str) -> CType:
        """`name` is for a type that has none of its own."""
        copy = self._copy(ctype, name)
        for struct in self._unfilled:  # It grows.
            self._fill(struct)
        self._unfilled.clear()
        return copy

    def _copy(self, ctype: CType, name: str) -> CType:
        match ctype:
            case Pointer(target) if target != Opaque("void"):
                flaw = self.flaws.of(target)
                return Pointer(Opaque(said(flaw, target)) if flaw else self._copy(target, name))
            case Array(item, count) if not count:  # Only behind a pointer.
                return self._copy(item, name)
            case Array(item, count):
                return array_of_shape(self._copy(item, name), (count,))
            case Scalar(enum=None) if ctype.dtype == "f2" and ctype.lanes > 1:
                return array_of_shape(number("f2"), (ctype.size // 2,))
            case Scalar():
                return _enum(ctype, self._name(ctype.enum.name if ctype.enum else "") or name)
            case Struct(members=[only]) if only.name == OFFSET_TARGET:
                return self._copy(only.type, name)
            case Struct():
                bits = Opaque(union_name(ctype.name), ctype.size)
                return _short_floats(bits) or self._struct(ctype, name)
        return _short_floats(ctype) or ctype

    def _name(self, tag: str) -> str:
        return self._typedefs.get(_own(tag), _own(tag))

    def _struct(self, struct: Struct, name: str) -> Struct:
        if struct not in self._copies:
            aliases = set(filter(None, map(_own, (struct.name, *struct.aliases))))
            name = self._name(struct.name) or min(aliases, default=name)
            self._copies[struct] = replace(struct, name=name, members=[], aliases=aliases)
            self._unfilled.append(struct)
        return self._copies[struct]

    def _fill(self, struct: Struct) -> None:
        copy = self._copies[struct]
        found = list(_own_members(struct, 0, ()))
        names: dict[str, int] = {}
        # A member that another one hides takes the name of its base too.
        for place, (member, bases) in sorted(enumerate(found), key=lambda each: len(each[1][1])):
            name = _own(member.name)
            if name in names and bases:
                name = f"{bases[-1].partition('<')[0]}_{name}"
            while name in names:
                name += "_"
            names[name] = place
        for name in sorted(names, key=names.__getitem__):
            member = found[names[name]][0]
            ctype = self._copy(member.type, f"{copy.name}_{name}")
            copy.members.append(Member(name, member.offset, ctype))


def _own_members(
    struct: Struct, offset: int, bases: tuple[str, ...]
) -> Iterator[tuple[Member, tuple[str, ...]]]:
    for member in struct.members:
        if is_empty(member.type):
            continue
        if not member.name and isinstance(inner := member.type, Struct):
            through = (*bases, inner.name) if inner.name else bases
            yield from _own_members(inner, offset + member.offset, through)
        else:
            yield replace(member, offset=offset + member.offset), bases


def _own(name: str) -> str:
    """As the user wrote it, before any translation."""
    return name.removeprefix(RENAMED)


def _short_floats(ctype: CType) -> CType | None:
    if not (found := small_floats_in(ctype)):
        return None
    name, lanes = found
    dtype = number("f2").dtype if name == "float16" else small_float(name)
    return array_of_shape(Scalar(dtype, 1, dtype.itemsize), (lanes,) * (lanes > 1))


def _enum(scalar: Scalar, name: str) -> Scalar:
    """With an integer that holds each constant. Readers give some with the wrong sign."""
    if not (scalar.enum and scalar.enum.constants):
        return replace(scalar, enum=None)
    span, constants = 256**scalar.size, scalar.enum.constants
    values = [value for _, value in constants]
    signed = min(values) < 0 if max(values) >= span // 2 else scalar.dtype.kind == "i"
    low = -span // 2 if signed else 0
    return enum_type(
        name,
        ((_own(constant), (value - low) % span + low) for constant, value in constants),
        number(f"{'i' if signed else 'u'}{scalar.size}"),
    )
