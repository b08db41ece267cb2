"""The defaults that say more about a field: lengths, tags and inline arrays."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from saferes.errors import ArgumentError, LayoutError
from saferes.structs import host_objects, kinds, limits
from saferes.structs.kinds import Field, FieldKind, Measure, Number, StructSpec
from saferes.structs.sizing import count_of
from saferes.structs.values import inline_shape

_MARKER = "saferes"


def length_of(name: str, *, init: Literal[False] = False) -> Any:
    """A field that holds the number of elements of the field `name`, or 0 for `None`."""
    return dataclasses.field(init=False, metadata={_MARKER: Measure(name, "length_of")})


def row_lengths_of(name: str, *, init: Literal[False] = False) -> Any:
    """A field that holds the number of elements of each row of the list in the field `name`."""
    return dataclasses.field(init=False, metadata={_MARKER: Measure(name, "row_lengths_of")})


def tag_of(name: str, *, init: Literal[False] = False) -> Any:
    """A field that says which class of `A | B | None` the field `name` holds: 0, 1 or -1."""
    return dataclasses.field(init=False, metadata={_MARKER: Measure(name, "tag_of")})


def counted_by(*lengths: str | int | None) -> Any:
    """A pointer whose length other fields give, as in "rows + 1". Left out, it is `None`.

    There is one argument for each level of pointers.
    """
    return dataclasses.field(default=None, metadata={_MARKER: lengths})


def inline(*shape: int, counted_by: str | int | Sequence[str | int | None] = ()) -> Any:
    """An array of fixed shape inside the struct itself. Left out, it holds zeros or `None`s.

    For an array of pointers, `counted_by` has what `gpu.counted_by` would say of each.
    """
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = ()
    if not sizes or min(sizes) < 1:
        raise LayoutError(f"inline() takes positive integers, as in inline(4, 4); got {shape!r}.")
    limits.require_nesting("inline()", len(sizes) + 1)
    limits.require_size(f"inline{sizes}", math.prod(sizes))
    blank = _Blank(sizes, (counted_by,) if isinstance(counted_by, str | int) else tuple(counted_by))
    return dataclasses.field(default_factory=blank, metadata={_MARKER: blank})


def require_known_field(owner: str, declared: dataclasses.Field[Any], names: list[str]) -> None:
    marker = declared.metadata.get(_MARKER)
    if isinstance(marker, Measure) and not (isinstance(marker.of, str) and marker.of in names):
        raise LayoutError(
            f"{owner}.{declared.name}: {marker.what}({marker.of!r}) names no field of {owner}, "
            f"which has {', '.join(names)}."
        )


def marked_field(where: str, declared: dataclasses.Field[Any], kind: FieldKind) -> Field:
    marker = declared.metadata.get(_MARKER)
    if isinstance(marker, _Blank):
        return Field(declared.name, _inline_kind(where, kind, marker.shape), None, marker.lengths)
    if isinstance(marker, tuple):
        return Field(declared.name, kind, counted_by=marker)
    return Field(declared.name, kind, marker)


def _inline_kind(where: str, kind: FieldKind, shape: tuple[int, ...]) -> FieldKind:
    if isinstance(kind, kinds.Choice) and not kind.optional:
        kind = kind.options[0]  # `NDArray[np.int8] | str`: such an array takes text anyway.
    if isinstance(kind, kinds.Numbers) and not kind.optional:
        if isinstance(kind.item, kinds.Structured):
            raise LayoutError(f"{where}: for inline structs, write list[{kind.item.spec.name}].")
        return kinds.InlineNumbers(kind.item, shape, kind.as_list)
    if isinstance(kind, kinds.Items) and not kind.optional:
        item = _inline_kind(where, kind.item, shape[1:]) if shape[1:] else kind.item
        return kinds.InlineItems(item, shape[0])
    raise LayoutError(
        f"{where}: inline() goes with NDArray[...], or with list[...] and one size for each "
        "list. The array is part of the struct, so it cannot be None."
    )


def check(owner: str, fields: dict[str, Field], *, complete: bool) -> None:
    """Unless they are `complete`, those of `fields` are missing whose types are not defined yet."""
    for field in fields.values():
        where = f"{owner}.{field.name}"
        if field.measure and field.measure.of in fields:
            _check_measure(where, field, fields[field.measure.of])
        is_link = isinstance(kinds.without_inline(field.kind), kinds.StructLink)
        if is_link and any(field.counted_by):
            raise LayoutError(
                f"{where} points to one struct, so it has no count. For several, annotate it as "
                "a list of them."
            )
        for part in kinds.parts_of(field.kind):
            if isinstance(part, Number) and part.enum:
                _require_fit(where, part)
            elif isinstance(part, kinds.Tagged) and complete:
                _require_tag(where, field.name, fields)


def _require_fit(where: str, kind: Number) -> None:
    assert kind.enum is not None
    bounds = np.iinfo(kind.dtype)
    for name, member in kind.enum.__members__.items():
        if not bounds.min <= member <= bounds.max and not kind.takes_any:
            wider = "u64" if max(kind.enum.__members__.values()) >= 1 << 63 else "i64"
            raise LayoutError(
                f"{where}: {kind.enum.__name__}.{name} does not fit {kind.dtype}. "
                f"Name a wider type, as in Annotated[{kind.enum.__name__}, gpu.{wider}]."
            )


def _require_tag(where: str, name: str, fields: dict[str, Field]) -> None:
    if any(each.measure == Measure(name, "tag_of") for each in fields.values()):
        return
    rows = _rows_of(fields[name].kind)
    annotation = "gpu.i32" if rows is None else "NDArray[np.int32]"
    cure = f"Add a field such as `kind: {annotation} = gpu.tag_of({name!r})`."
    if rows is not None and not isinstance(rows, kinds.Tagged):
        cure = "A tag serves one list at most, so put the inner list in a struct with its own."
    raise LayoutError(
        f"{where}: a C field has one type, so a kernel needs to be told which of these it is. "
        + cure
    )


def _rows_of(kind: FieldKind) -> FieldKind | None:
    kind = kinds.first_form(kind)
    return kind.item if isinstance(kind, kinds.Items | kinds.InlineItems) else None


def _check_measure(where: str, field: Field, measured: Field) -> None:
    assert field.measure is not None
    what, kind, rows = field.measure.what, measured.kind, _rows_of(measured.kind)
    by_row = what == "row_lengths_of" or (what == "tag_of" and rows is not None)
    if what == "length_of":
        needs, fits = "an array, list, text or Buffer", isinstance(kind, kinds.Sized)
    elif what == "tag_of":
        needs, fits = "`A | B | None`, or a list of that,", isinstance(rows or kind, kinds.Tagged)
    else:
        needs = "a list of arrays"
        fits = isinstance(rows, kinds.Sized) and not isinstance(kind, kinds.InlineItems)
    if not fits or measured.measure:
        raise LayoutError(
            f"{where}: {what}() needs {needs} behind a pointer, and {measured.name!r} is not one."
        )
    counter: object = field.kind
    annotation = "an integer type such as gpu.i32"
    if by_row:
        annotation = "an integer array such as NDArray[np.int32]"
        counter = field.kind.item if isinstance(field.kind, kinds.Numbers) else None
    if not (isinstance(counter, Number) and counter.dtype.kind in "iu" and counter.lanes < 2):
        raise LayoutError(f"{where}: annotate a {what}() field with {annotation}.")


class _Blank:
    """The default of an inline array, whose element type is known only at first use."""

    field: Callable[[], tuple[str, Field]]

    def __init__(self, shape: tuple[int, ...], lengths: tuple[str | int | None, ...]) -> None:
        self.shape = shape
        self.lengths = lengths

    def __call__(self) -> object:
        owner, field = self.field()
        try:
            return _blank(field.kind)
        except TypeError:
            raise ArgumentError(
                f"{owner}() needs {field.name}=, a list of {self.shape[0]} items."
            ) from None


def _blank(kind: FieldKind) -> object:
    match kind:
        case kinds.InlineNumbers(item, _, as_list):
            zeros = np.zeros(inline_shape(kind), item.dtype)
            return zeros.tolist() if as_list else zeros
        case kinds.InlineItems(item, count):
            return [_blank(item) for _ in range(count)]
        case kinds.Embedded(spec):
            return spec.cls()
    if not getattr(kind, "optional", False):
        raise TypeError
    return None


def install(spec: StructSpec) -> None:
    def lookup(name: str) -> tuple[str, Field]:
        return spec.name, spec.fields[name]

    for each in dataclasses.fields(spec.cls):
        marker = each.metadata.get(_MARKER)
        if isinstance(marker, Measure):
            setattr(spec.cls, each.name, _measure_property(spec, each.name, marker))
        elif isinstance(marker, _Blank) and not hasattr(marker, "field"):
            marker.field = partial(lookup, each.name)


def _measure_property(spec: StructSpec, name: str, measure: Measure) -> property:
    """Measured at each read, so that it cannot go stale when the array is replaced."""

    def of(kind: FieldKind, value: object) -> int:
        if isinstance(kind, kinds.Tagged):
            return -1 if value is None else host_objects.position_among(kind.specs, value)
        return count_of(kind, value)

    def read(self: object) -> object:
        own = spec.fields[name].kind
        if isinstance(own, Number):
            sizes = (of(each.kind, getattr(self, each.name)) for each in spec.measured_by(name))
            number = next(filter(None, sizes), 0)
            return own.enum._value2member_map_.get(number, number) if own.enum else number
        rows, value = _rows_of(spec.fields[measure.of].kind), getattr(self, measure.of)
        assert rows and isinstance(own, kinds.Numbers) and isinstance(own.item, Number)
        numbers = [of(rows, row) for row in (() if value is None else value)]
        return (
            numbers if own.as_list else np.array(numbers).astype(own.item.dtype, casting="unsafe")
        )

    def write(self: object, value: object) -> None:
        raise AttributeError(f"{spec.name}.{name} follows {measure.of!r}. Assign that instead.")

    return property(read, write)
