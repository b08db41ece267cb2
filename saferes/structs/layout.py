"""Lays out `@struct` classes as each dialect's compiler does."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from saferes.errors import LayoutError
from saferes.structs import kinds, limits
from saferes.structs.ctype import (
    CHAR,
    Array,
    CType,
    Dialect,
    Enumeration,
    Member,
    Pointer,
    Scalar,
    Struct,
    alignment_of,
    contains_pointers,
    round_up,
)
from saferes.structs.ctypes_layout import VOID
from saferes.structs.kinds import Field, FieldKind, StructSpec

_building = threading.RLock()


def spec_layout(spec: StructSpec, dialect: Dialect) -> Struct:
    if dialect not in spec.layouts:
        specs = kinds.reachable(spec)
        with _building:
            made = {each: Struct(each.name, 0) for each in specs if dialect not in each.layouts}
            for each in embedding_order(specs):
                if each in made:
                    _place_members(each, dialect, made)
            for each in made:
                _refuse_misplaced_pointers(each, dialect, made)
            for each, layout in made.items():  # Only now, so that a failure leaves no half.
                each.layouts[dialect] = layout
    return spec.layouts[dialect]


def embedding_order(
    specs: list[StructSpec],
    fields_of: Callable[[StructSpec], dict[str, Field]] = attrgetter("fields"),
) -> list[StructSpec]:
    """`specs`, each after those that it embeds."""
    heights: dict[StructSpec, int] = {}

    def visit(spec: StructSpec, around: list[StructSpec], path: str) -> int:
        if spec in around:
            raise LayoutError(
                f"{path}: {spec.name} embeds itself, so it would have no end. "
                f"For a pointer, write `{spec.name} | None`."
            )
        limits.require_nesting(path, len(around) + heights.get(spec, 1))
        if spec not in heights:
            height = 0
            for field in fields_of(spec).values():
                kind = kinds.without_inline(field.kind)
                if isinstance(kind, kinds.Embedded):
                    height = max(height, visit(kind.spec, [*around, spec], f"{path}.{field.name}"))
            heights[spec] = height + 1
        return heights[spec]

    for spec in specs:
        visit(spec, [], spec.name)
    return list(heights)


def scalar_of(dtype: np.dtype[Any], lanes: int, dialect: Dialect) -> Scalar:
    if dtype.kind == "c":
        return Scalar(np.dtype(f"f{dtype.itemsize // 2}"), 2, dtype.itemsize, "complex")
    stored = 4 if lanes == 3 and dialect == "opencl" else lanes
    return Scalar(dtype, lanes, dtype.itemsize * stored)


def ctype_of(
    kind: FieldKind | kinds.Structured,
    dialect: Dialect,
    made: dict[StructSpec, Struct] | None = None,
) -> CType:
    """`made` holds the layouts that are still being built."""
    match kind:
        case kinds.Number():
            scalar = scalar_of(kind.dtype, kind.lanes, kind.dialect or dialect)
            if kind.enum is None:
                return scalar
            constants = tuple((name, int(each)) for name, each in kind.enum.__members__.items())
            return replace(scalar, enum=Enumeration(kind.enum.__name__, constants))
        case kinds.Choice():
            return ctype_of(kind.options[0], dialect, made)
        case kinds.Tagged() | kinds.Anything():
            return Pointer(VOID)
        case kinds.StructOnDevice(spec):
            return ctype_of(kinds.StructLink(spec), dialect, made)
        case kinds.Embedded(spec) | kinds.StructLink(spec) | kinds.Structured(spec):
            layout = made[spec] if made and spec in made else spec_layout(spec, dialect)
            return Pointer(layout) if isinstance(kind, kinds.StructLink) else layout
        case kinds.Text():
            return Pointer(CHAR)
        case kinds.InlineNumbers():
            return array_of_shape(ctype_of(kind.item, dialect), kind.shape)
        case kinds.InlineItems():
            return array_of_shape(ctype_of(kind.item, dialect, made), (kind.count,))
    return Pointer(ctype_of(kind.item, dialect, made))


def array_of_shape(item: CType, shape: tuple[int, ...]) -> CType:
    for count in reversed(shape):
        item = Array(item, count, count * item.size)
    return item


def same_layout(first: CType, second: CType) -> bool:
    """Whether both have the same numbers and pointers at the same offsets, whatever the names."""
    pending, seen = [(first, second)], set()
    for a, b in pending:
        if a is b or (id(a), id(b)) in seen:
            continue
        seen.add((id(a), id(b)))
        if type(a) is not type(b) or a.size != b.size:
            return False
        if isinstance(a, Struct) and isinstance(b, Struct):
            if [each.offset for each in a.members] != [each.offset for each in b.members]:
                return False
            pending += [(x.type, y.type) for x, y in zip(a.members, b.members, strict=True)]
        elif isinstance(a, Pointer) and isinstance(b, Pointer):
            pending.append((a.target, b.target))
        elif isinstance(a, Array) and isinstance(b, Array):
            pending.append((a.item, b.item))
        elif a != b:
            return False
    return True


def _refuse_misplaced_pointers(
    spec: StructSpec, dialect: Dialect, made: dict[StructSpec, Struct]
) -> None:
    for field in spec.fields.values():
        where = f"{spec.name}.{field.name}"
        if field.name in spec.overlapping and contains_pointers(
            ctype_of(field.kind, dialect, made)
        ):
            raise LayoutError(
                f"{where} has a pointer in a union, so nothing says whether it is in use. "
                "For one of several structs, write `A | B | None` with gpu.tag_of()."
            )
        for item in kinds.parts_of(field.kind):
            is_element = isinstance(item, kinds.Structured)
            if is_element and contains_pointers(layout := ctype_of(item, dialect, made)):
                assert isinstance(layout, Struct)
                raise LayoutError(
                    f"{where}: {layout.name} holds pointers, so no structured "
                    f"array can hold it. Write list[{layout.name}]."
                )


def _place_members(spec: StructSpec, dialect: Dialect, made: dict[StructSpec, Struct]) -> None:
    layout, fixed, end = made[spec], spec.fixed, 0
    for index, field in enumerate(spec.fields.values()):
        ctype = ctype_of(field.kind, dialect, made)
        alignment = alignment_of(ctype, dialect)
        offset = fixed.offsets[index] if fixed else 0 if spec.is_union else round_up(end, alignment)
        layout.members.append(Member(field.name, offset, ctype))
        layout.alignment = max(layout.alignment, alignment)
        end = max(end, offset + ctype.size)
    layout.size = round_up(end, layout.alignment)
    layout.is_union = spec.is_union and not any(member.offset for member in layout.members)
    if fixed:
        layout.size, layout.alignment = fixed.size, fixed.alignment
        _require_apart(spec, layout)
    limits.require_size(spec.name, layout.size)


def _require_apart(spec: StructSpec, layout: Struct) -> None:
    end = own_end = 0  # Of all the members so far, and of those that share with none.
    for member in sorted(layout.members, key=attrgetter("offset")):
        shares, stop = member.name in spec.overlapping, member.offset + member.type.size
        if member.offset < (own_end if shares else end) or stop > layout.size:
            raise LayoutError(
                f"{spec.name}.{member.name} takes bytes {member.offset} to {stop}, which is over "
                f"another field or past the size, {layout.size}. Correct offsets= or size=."
            )
        end, own_end = max(end, stop), own_end if shares else stop
