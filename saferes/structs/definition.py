"""The `@struct` and `@union` decorators."""

from __future__ import annotations

import dataclasses
import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import (
    Any,
    ClassVar,
    Protocol,
    TypeVar,
    dataclass_transform,
    overload,
)

from saferes.errors import ArgumentError, LayoutError
from saferes.structs import kinds, limits, markers, unions
from saferes.structs.ctype import Dialect
from saferes.structs.hints import HintReader, UndefinedNameError
from saferes.structs.kinds import Field, FixedLayout, StructSpec
from saferes.structs.layout import embedding_order
from saferes.structs.markers import length_of, row_lengths_of, tag_of
from saferes.structs.names import require_c_name
from saferes.structs.namespace import Namespace

C = TypeVar("C")

_NAMESPACES = "__saferes_namespaces__"
_LANGUAGE = "__saferes_language__"
_REPR_DEPTH = 2
_REPR_ITEMS = 4


class StructInstance(Protocol):
    """What a type checker can see of an instance of a `@struct` class."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]


@dataclasses.dataclass(frozen=True)
class _Options:
    size: int | None
    align: int | None
    offsets: Sequence[int] | None
    language: Dialect | None
    unions: Sequence[str] | None  # None for a union, where that is every field.

    def __call__(self, cls: type) -> type:
        return _define(cls, self, sys._getframe(1))

    @property
    def is_fixed(self) -> bool:
        return (self.size, self.align, self.offsets) != (None, None, None)


@overload
def struct(cls: type[C]) -> type[C]: ...
@overload
def struct(
    *,
    size: int | None = None,
    align: int | None = None,
    offsets: Sequence[int] | None = None,
    language: Dialect | None = None,
    unions: Sequence[str] = (),
) -> Callable[[type[C]], type[C]]: ...
@dataclass_transform(
    kw_only_default=True,
    eq_default=False,
    field_specifiers=(length_of, row_lengths_of, tag_of, dataclasses.field),
)
def struct(
    cls: Any = None,
    *,
    size: int | None = None,
    align: int | None = None,
    offsets: Sequence[int] | None = None,
    language: Dialect | None = None,
    unions: Sequence[str] = (),
) -> Any:
    """Make `cls` a keyword-only dataclass, compared by identity, that has a C layout.

    A fault in the definition raises `LayoutError` here or, if it depends on a class that is
    defined later, at first use. The other arguments fix the layout; `saferes structs` writes them.
    """
    options = _Options(size, align, offsets, language, unions)
    return options if cls is None else _define(cls, options, sys._getframe(1))


@overload
def union(cls: type[C]) -> type[C]: ...
@overload
def union(
    *,
    size: int | None = None,
    align: int | None = None,
    offsets: Sequence[int] | None = None,
    language: Dialect | None = None,
) -> Callable[[type[C]], type[C]]: ...
@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def union(
    cls: Any = None,
    *,
    size: int | None = None,
    align: int | None = None,
    offsets: Sequence[int] | None = None,
    language: Dialect | None = None,
) -> Any:
    """Like `struct`, for a C union without pointers. Give one member; a download has them all."""
    options = _Options(size, align, offsets, language, None)
    return options if cls is None else _define(cls, options, sys._getframe(1))


def _define(cls: Any, options: _Options, frame: FrameType) -> type:
    if not isinstance(cls, type):
        raise ArgumentError(f"@gpu.struct goes on a class, not on {cls!r}.")
    if "__dataclass_fields__" in vars(cls):
        raise LayoutError(f"{cls.__name__} is a dataclass already. Use @gpu.struct alone.")
    if options.language not in (None, "opencl", "cuda"):
        raise LayoutError(f'language= is "opencl" or "cuda", not {options.language!r}.')
    annotations = _own_annotations(cls)
    if not options.is_fixed:  # Otherwise a source declares it, and the names are that source's.
        require_c_name(cls.__name__, "struct")
        for name in annotations:
            require_c_name(name, f"{cls.__name__}.{name}")
    if annotations:
        limits.require_fields(cls.__name__, len(annotations))
    try:
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)
    except (TypeError, ValueError, SyntaxError) as error:
        raise LayoutError(f"{cls.__name__} cannot be a struct: {error}") from None
    except RecursionError:
        raise limits.too_deep(cls.__name__) from None

    namespaces = dict.fromkeys(annotations, Namespace(cls, annotations.values(), frame))
    if frame.f_locals is not frame.f_globals:
        for earlier in filter(kinds.spec_of, list(frame.f_locals.values())):
            for namespace in set(getattr(earlier, _NAMESPACES).values()):
                namespace.offer(cls, frame)
    for base in cls.__mro__[1:]:
        namespaces = vars(base).get(_NAMESPACES, {}) | namespaces
    setattr(cls, _NAMESPACES, namespaces)
    setattr(cls, _LANGUAGE, options.language)

    names = [each.name for each in dataclasses.fields(cls)]
    spec = StructSpec(cls, partial(_read_fields, cls, namespaces))
    spec.is_union = options.unions is None
    spec.fixed = _fixed_layout(cls.__name__, options, len(names))
    spec.overlapping = tuple(names if options.unions is None else options.unions)
    if not set(spec.overlapping) <= set(names) or (options.unions and not spec.fixed):
        raise LayoutError(f"unions= names fields of {cls.__name__}, and goes with offsets=.")
    setattr(cls, kinds.SPEC_ATTRIBUTE, spec)
    _read_fields(cls, namespaces, patient=True)
    _refuse_embedding_itself(spec)
    markers.install(spec)
    if spec.overlapping:
        unions.install(spec)
    made: Any = cls
    if made.__repr__ is object.__repr__:
        made.__repr__ = _brief
    return cls


def _fixed_layout(name: str, options: _Options, count: int) -> FixedLayout | None:
    if not options.is_fixed:
        return None
    is_plain_union = options.offsets is None and options.unions is None
    given: list[Any] = [
        options.size,
        options.align,
        [0] * count if is_plain_union else options.offsets,
    ]
    with suppress(TypeError):
        size, align, *offsets = map(operator.index, [*given[:2], *given[2]])
        is_aligned = align > 0 and align.bit_count() == 1 and not size % align
        if size > 0 and is_aligned and len(offsets) == count and min(offsets, default=0) >= 0:
            return FixedLayout(size, align, tuple(offsets))
    raise LayoutError(
        f"{name} needs all of size=, align= (a power of two that divides it) and offsets= "
        f"(one for each of its {count} fields), or none of them."
    )


def _refuse_embedding_itself(spec: StructSpec) -> None:
    """Early, where it can be told. Layout would refuse it too."""

    def fields_of(each: StructSpec) -> dict[str, Field]:
        return _read_fields(each.cls, getattr(each.cls, _NAMESPACES), patient=True)

    embedding_order([spec], fields_of)


def _own_annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return dict(vars(cls).get("__annotations__", {}))


def _read_fields(
    cls: type, namespaces: dict[str, Namespace], patient: bool = False
) -> dict[str, Field]:
    """`patient` passes over the fields whose types are not defined yet."""
    declared = {each.name: each for each in dataclasses.fields(cls)}
    limits.require_fields(cls.__name__, len(declared))
    fields = {}
    for name, each in declared.items():
        where = f"{cls.__name__}.{name}"
        if name not in namespaces:
            raise LayoutError(
                f"{where} comes from a base that is no struct. Give that base @gpu.struct in "
                "place of @dataclass."
            )
        markers.require_known_field(cls.__name__, each, list(declared))
        try:
            kind = HintReader(where, namespaces[name], getattr(cls, _LANGUAGE)).kind(each.type)
        except UndefinedNameError:
            if patient:
                continue
            raise
        fields[name] = markers.marked_field(where, each, kind)
    markers.check(cls.__name__, fields, complete=len(fields) == len(declared))
    return fields


def _brief(value: Any, depth: int = 0) -> str:
    """A repr that stays short for a ring, or for a chain of a million."""
    if isinstance(value, list):
        shown = [_brief(item, depth) for item in value[:_REPR_ITEMS]]
        return f"[{', '.join(shown + ['...'] * (len(value) > _REPR_ITEMS))}]"
    if not kinds.spec_of(type(value)):
        return repr(value)
    if depth >= _REPR_DEPTH:
        return f"{type(value).__name__}(...)"
    parts = []
    for each in dataclasses.fields(value):
        with suppress(AttributeError, TypeError, ValueError):  # Unset, or a length of a bad value.
            if each.repr:
                parts.append(f"{each.name}={_brief(getattr(value, each.name), depth + 1)}")
    return f"{type(value).__name__}({', '.join(parts)})"
