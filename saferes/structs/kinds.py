"""What a field holds, apart from any device: the rows of the annotation table."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

import numpy as np

from saferes.structs.ctype import Dialect, Struct

T = TypeVar("T", bound=np.generic)

SPEC_ATTRIBUTE = "__saferes_struct__"


class DeviceArray(Generic[T]):
    """The base of `gpu.Buffer`, by which structs know memory that is already on a device."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def dtype(self) -> np.dtype[T]: ...
        @property
        def shape(self) -> tuple[int, ...]: ...
        @property
        def size(self) -> int: ...
        @property
        def contiguous(self) -> bool: ...
        @property
        def _address(self) -> int: ...


class UploadedStruct:
    """The base of `gpu.DeviceStruct`, by which structs know those already on a device."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def _address(self) -> int: ...
        @property
        def _contents(self) -> tuple[Struct, int | None]:
            """Its layout, and how many there are if it is a list."""


@dataclass(frozen=True)
class Number:
    """A scalar, or a vector of `lanes`."""

    dtype: np.dtype[Any]
    lanes: int = 1
    dialect: Dialect | None = None  # Whose padding a 3-lane vector keeps on any device.
    enum: type[IntEnum] | type[IntFlag] | None = None
    takes_any: bool = False  # Integers too that are none of the enum's.


@dataclass(frozen=True)
class Structured:
    """An element of a structured array: a struct without pointers, which is no host object."""

    spec: StructSpec
    lanes: ClassVar[int] = 1


Element = Number | Structured


@dataclass(frozen=True)
class Embedded:
    spec: StructSpec


@dataclass(frozen=True)
class InlineNumbers:
    item: Number
    shape: tuple[int, ...]
    as_list: bool = False


@dataclass(frozen=True)
class InlineItems:
    item: FieldKind
    count: int


@dataclass(frozen=True)
class StructLink:
    """A pointer to one struct."""

    spec: StructSpec
    optional: bool = True


@dataclass(frozen=True)
class Numbers:
    """A pointer to an array of numbers, or to a structured array."""

    item: Element
    as_list: bool = False
    optional: bool = False


@dataclass(frozen=True)
class Text:
    form: type[str] | type[bytes]
    optional: bool = False


@dataclass(frozen=True)
class Items:
    """A pointer to an array of structs or of pointers."""

    item: FieldKind
    optional: bool = False


@dataclass(frozen=True)
class OnDevice:
    """A pointer into a `Buffer`."""

    item: Element
    optional: bool = False


@dataclass(frozen=True)
class StructOnDevice:
    """A pointer into a `DeviceStruct`."""

    spec: StructSpec
    optional: bool = False


@dataclass(frozen=True)
class Choice:
    """A pointer to one C type that the host gives in one of several forms."""

    options: tuple[Form, ...]
    optional: bool = False


@dataclass(frozen=True)
class Tagged:
    """A `void *` to one of several struct types."""

    specs: tuple[StructSpec, ...]
    optional: bool = False


@dataclass(frozen=True)
class Anything:
    """A `void *`."""

    optional: bool = True


Form = StructLink | Numbers | Text | Items | OnDevice | StructOnDevice
Sized = Numbers | Text | Items | OnDevice | StructOnDevice | Choice | Anything
PointerKind = StructLink | Tagged | Sized
FieldKind = Number | Embedded | InlineNumbers | InlineItems | PointerKind


@dataclass(frozen=True)
class Measure:
    """Marks a field as the length, the row lengths or the tag of the field named `of`."""

    of: str
    what: Literal["length_of", "row_lengths_of", "tag_of"]


@dataclass(frozen=True)
class Field:
    name: str
    kind: FieldKind
    measure: Measure | None = None
    counted_by: tuple[str | int | None, ...] = ()


@dataclass(frozen=True)
class FixedLayout:
    """What a compiler chose, in place of the rules of each dialect."""

    size: int
    alignment: int
    offsets: tuple[int, ...]


@dataclass(eq=False)
class StructSpec:
    """One `@struct` class. It hangs on the class, so all that is cached here goes with it."""

    cls: type
    resolve: Callable[[], dict[str, Field]] = field(repr=False)
    fixed: FixedLayout | None = None
    overlapping: tuple[str, ...] = ()  # The fields that share their bytes.
    is_union: bool = False
    layouts: dict[Dialect, Struct] = field(default_factory=dict, repr=False)
    cache: dict[object, Any] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.cls.__name__

    @cached_property
    def fields(self) -> dict[str, Field]:
        """Read at first use, when the classes that the annotations name exist."""
        return self.resolve()

    @cached_property
    def given_fields(self) -> list[Field]:
        """The fields that hold the user's values, not measures of them."""
        return [each for each in self.fields.values() if each.measure is None]

    def measuring(self, name: str, what: str) -> Field | None:
        """The first field that is `what("name")`."""
        return self._measures.get((name, what))

    def measured_by(self, name: str) -> list[Field]:
        """What the measure `name` is of. If that is None, the others that it counts stand in."""
        measure = self.fields[name].measure
        assert measure is not None
        others = [each for each in self.fields.values() if each.counted_by[:1] == (name,)]
        return [self.fields[measure.of], *others]

    @cached_property
    def _measures(self) -> dict[tuple[str, str], Field]:
        fields = reversed(self.fields.values())
        return {(each.measure.of, each.measure.what): each for each in fields if each.measure}


def spec_of(cls: object) -> StructSpec | None:
    return getattr(cls, SPEC_ATTRIBUTE, None) if isinstance(cls, type) else None


def parts_of(kind: FieldKind | Structured) -> Iterator[FieldKind | Structured]:
    """`kind`, and the kinds in it, down to numbers and structs."""
    yield kind
    if isinstance(kind, Choice):
        for option in kind.options:
            yield from parts_of(option)
    elif isinstance(kind, Items | InlineItems | Numbers | InlineNumbers | OnDevice):
        yield from parts_of(kind.item)


def specs_in(kind: FieldKind | Structured) -> Iterator[StructSpec]:
    for part in parts_of(kind):
        if isinstance(part, Tagged):
            yield from part.specs
        elif isinstance(part, Embedded | StructLink | Structured | StructOnDevice):
            yield part.spec


def without_inline(kind: FieldKind) -> FieldKind:
    while isinstance(kind, InlineItems):
        kind = kind.item
    return kind


def first_form(kind: FieldKind) -> FieldKind:
    return kind.options[0] if isinstance(kind, Choice) else kind


def reachable(root: StructSpec) -> list[StructSpec]:
    specs, seen = [root], {root}
    for spec in specs:
        for each in spec.fields.values():
            for other in specs_in(each.kind):
                if other not in seen:
                    seen.add(other)
                    specs.append(other)
    return specs
