"""Decides whether a class can stand for a type of the user's source."""

from __future__ import annotations

from saferes.source.field_counts import MAX_CHECKED_FIELDS, FieldCounts, more_fields_than
from saferes.source.scalars import FUNCTION, small_floats_in
from saferes.structs import limits
from saferes.structs.ctype import (
    CType,
    Flaw,
    Opaque,
    Pointer,
    Struct,
    contains_pointers,
    without_arrays,
)

UNDEFINED = Flaw("", "is declared but never defined")


class Flaws:
    """What a pointer leads to does not count, since the pointer can be left untyped."""

    def __init__(self) -> None:
        self._known: dict[Struct, Flaw | None] = {}
        self._counts = FieldCounts()

    def of(self, ctype: CType) -> Flaw | None:
        """The first flaw, with the path to its field."""
        ctype = without_arrays(ctype)
        if isinstance(ctype, Struct):
            if self._counts.of(ctype) > MAX_CHECKED_FIELDS:
                return Flaw("", more_fields_than(MAX_CHECKED_FIELDS))
            if ctype not in self._known:
                self._known[ctype] = ctype.flaw or self._in_members(ctype) or _of_whole(ctype)
            return self._known[ctype]
        if isinstance(ctype, Pointer) and without_arrays(ctype.target) == FUNCTION:
            return Flaw("", "is a function pointer")
        if isinstance(ctype, Opaque) and not (ctype.size and small_floats_in(ctype)):
            size = f" of {ctype.size} bytes" if ctype.size else ""
            return Flaw("", f"is {ctype.name or 'a type'}{size}, which NumPy has no type for")
        return None

    def _in_members(self, struct: Struct) -> Flaw | None:
        for member in struct.members:
            if is_empty(member.type):
                continue
            flaw = self.of(member.type)
            if not flaw and struct.is_union and contains_pointers(member.type):
                flaw = Flaw("", "puts a pointer in a union, where nothing says if it is in use")
            if flaw:
                return Flaw(".".join(filter(None, (member.name, flaw.field))), flaw.reason)
        return None


def is_empty(ctype: CType) -> bool:
    """Whether a member holds no data: an array without a length, or a struct without members."""
    held = without_arrays(ctype)
    if held is not ctype and not ctype.size:
        return True
    return (
        isinstance(held, Struct) and not held.flaw and all(is_empty(m.type) for m in held.members)
    )


def _of_whole(struct: Struct) -> Flaw | None:
    if is_empty(struct):
        return Flaw("", "has no fields") if struct.size or struct.members else UNDEFINED
    if struct.size > limits.MAX_STRUCT_BYTES or len(struct.members) > limits.MAX_FIELDS:
        most = f"{limits.MAX_STRUCT_BYTES:,} bytes or {limits.MAX_FIELDS:,} fields"
        return Flaw("", f"has more than {most}")
    return None


def said(flaw: Flaw, ctype: CType, name: str = "") -> str:
    """As in "Node.flags is a bit-field". `name` is what the user called `ctype`."""
    name = name or getattr(without_arrays(ctype), "name", "") or "its target"
    return f"{name}{'.' * bool(flaw.field)}{flaw.field} {flaw.reason}"
