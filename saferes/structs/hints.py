"""Turns an annotation into the kind of field that it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Final, ForwardRef, NewType, Union, get_args, get_origin

import numpy as np

from saferes.errors import ArgumentError, LayoutError
from saferes.structs import kinds
from saferes.structs.ctype import Dialect
from saferes.structs.kinds import FieldKind, Number
from saferes.structs.limits import MAX_NESTING, require_nesting
from saferes.structs.namespace import Namespace
from saferes.structs.pytorch import from_torch_dtype, is_torch_dtype
from saferes.structs.scalars import AnyPointer, Vector
from saferes.structs.small_floats import PUBLIC_NAMES

_NUMBER_CODES = {
    "b1",
    "i1",
    "i2",
    "i4",
    "i8",
    "u1",
    "u2",
    "u4",
    "u8",
    "f2",
    "f4",
    "f8",
    "c8",
    "c16",
}
_WIDTHS = {int: "gpu.i32 or gpu.i64", float: "gpu.f32 or gpu.f64", complex: "np.complex64"}


class UndefinedNameError(LayoutError):
    """An annotation names something that does not exist, or not yet."""


@dataclass(frozen=True)
class _StoredAs:
    """An annotation with a note that names an integer type."""

    hint: Any
    integer: Any


class HintReader:
    """Reads the annotation of the field `where`. `dialect` fixes the padding of its vectors."""

    def __init__(self, where: str, namespace: Namespace, dialect: Dialect | None) -> None:
        self.where = where
        self.dialect = dialect
        self.namespace = namespace

    def kind(self, hint: Any, depth: int = 0) -> FieldKind:
        require_nesting(self.where, depth)
        hint = self._unwrap(hint)
        origin, args = get_origin(hint) or hint, get_args(hint)
        if origin is Union or origin is UnionType:
            return self._union(args, depth)
        if isinstance(hint, _StoredAs):
            kind = self.kind(hint.hint, depth + 1)
            assert isinstance(kind, Number)
            return replace(kind, dtype=self._number(hint.integer).dtype)
        if hint is AnyPointer:
            return kinds.Anything()
        if _is_enum(hint):
            return Number(np.dtype(np.int32), enum=hint)
        if isinstance(origin, type) and issubclass(origin, kinds.UploadedStruct):
            return kinds.StructOnDevice(self._uploaded(args))
        if spec := kinds.spec_of(hint):
            return kinds.Embedded(spec)
        if hint is str or hint is bytes:
            return kinds.Text(hint)
        if origin in (list, Sequence) and len(args) == 1:
            item = self.kind(args[0], depth + 1)
            return kinds.Numbers(item, True) if isinstance(item, Number) else kinds.Items(item)
        if origin is np.ndarray:
            element = get_args(args[1]) if len(args) == 2 else ()
            return kinds.Numbers(self._element(element, "NDArray"))
        if isinstance(origin, type) and issubclass(origin, kinds.DeviceArray):
            return kinds.OnDevice(self._element(args, "gpu.Buffer"))
        return self._number(hint)

    def _union(self, args: tuple[Any, ...], depth: int) -> FieldKind:
        hints = self._alternatives(args)
        others = [hint for hint in hints if hint not in (None, NoneType)]
        optional = len(others) < len(hints)
        if len(hints) == 2 and int in hints and (enum := next(filter(_is_enum, hints), None)):
            return Number(np.dtype(np.int32), enum=enum, takes_any=True)
        found = list(dict.fromkeys(self.kind(hint, depth + 1) for hint in others))
        specs = tuple(kind.spec for kind in found if isinstance(kind, kinds.Embedded))
        if len(specs) == len(found) > 1:
            return kinds.Tagged(specs, optional)
        forms = [kinds.StructLink(k.spec) if isinstance(k, kinds.Embedded) else k for k in found]
        if len(forms) == 1:
            if not isinstance(forms[0], kinds.PointerKind):
                raise self._error("a number cannot be None in C. Drop `| None`, or use an array.")
            return replace(forms[0], optional=optional)
        options = tuple(form for form in forms if isinstance(form, kinds.Form))
        if len(options) < len(forms) or len(set(map(_pointed_to, options))) != 1:
            raise self._error(
                "a C field has one type. A union may be `X | None`, several struct classes with "
                "gpu.tag_of(), or host and device forms of one array. For a C union, see gpu.union."
            )
        return kinds.Choice(options, optional)

    def _alternatives(self, args: tuple[Any, ...], depth: int = 0) -> list[Any]:
        """An alias or a quoted part may be a union itself."""
        require_nesting(self.where, depth)
        hints: list[Any] = []
        for hint in map(self._unwrap, args):
            is_union = get_origin(hint) in (Union, UnionType)
            hints += self._alternatives(get_args(hint), depth + 1) if is_union else [hint]
        return hints

    def _uploaded(self, args: tuple[Any, ...]) -> kinds.StructSpec:
        hint = self._unwrap(args[0]) if args else None
        if get_origin(hint) is list:
            hint = self._unwrap(get_args(hint)[0])
        if spec := kinds.spec_of(hint):
            return spec
        raise self._error("name a @gpu.struct class, as in gpu.DeviceStruct[Mesh].")

    def _element(self, args: tuple[Any, ...], container: str) -> kinds.Element:
        element = self._unwrap(args[0]) if args else Any
        if isinstance(element, _StoredAs):
            stored = self._element((element.integer,), container)
            if not isinstance(stored, Number) or stored.dtype.kind not in "iu" or stored.lanes > 1:
                raise self._error(f"an array of {element.hint.__name__} must hold integers.")
            return replace(stored, enum=element.hint, takes_any=True)
        if element is Any or not isinstance(element, type):
            raise self._error(f"say what the array holds, as in {container}[np.float32].")
        if spec := kinds.spec_of(element):
            return kinds.Structured(spec)
        if element is np.void:
            raise self._error(
                "say which struct the array holds, as in "
                f"Annotated[{container}[np.void], Particle] for a @gpu.struct class Particle."
            )
        return self._number(element)

    def _number(self, hint: Any) -> Number:
        if hint is bool:
            return Number(np.dtype(bool))
        if not isinstance(hint, type):
            raise self._no_c_type(repr(hint))
        if hint in _WIDTHS:
            raise self._error(f"`{hint.__name__}` has no width. Use {_WIDTHS[hint]}.")
        if issubclass(hint, Vector):
            return Number(hint.lane, hint.lanes, self.dialect if hint.lanes == 3 else None)
        if hint not in np.sctypeDict.values():
            raise self._no_c_type(hint.__name__)
        if hint.__name__ in PUBLIC_NAMES:
            return Number(np.dtype(hint))
        code = np.dtype(hint).str[1:]
        if code not in _NUMBER_CODES:
            raise self._error(
                f"{hint.__name__} has no C type on every device. "
                "Store its bits in an unsigned integer, or use another type."
            )
        return Number(np.dtype(code))

    def _unwrap(self, hint: Any) -> Any:
        """See through quotes, aliases, `Annotated`, `Final`, `NewType` and PyTorch's dtypes."""
        for _ in range(MAX_NESTING):
            origin: Any = get_origin(hint)
            if isinstance(hint, ForwardRef):
                hint = hint.__forward_arg__
            elif isinstance(hint, str):
                hint = self._evaluate(hint)
            elif origin is Annotated:
                hint = self._annotated(*get_args(hint))
            elif origin is Final:
                hint = get_args(hint)[0]
            elif isinstance(hint, NewType):
                hint = hint.__supertype__
            elif type(origin).__name__ == "TypeAliasType":
                hint = origin.__value__[get_args(hint)]
            elif type(hint).__name__ == "TypeAliasType":
                hint = hint.__value__
            elif is_torch_dtype(hint):
                return self._numpy_type(hint)
            else:
                return hint
        raise self._error("the annotation is an alias of itself.")

    def _numpy_type(self, torch_dtype: object) -> Any:
        try:
            return from_torch_dtype(torch_dtype).type
        except ArgumentError as error:
            raise self._error(f"{error}.") from None

    def _annotated(self, hint: Any, *notes: Any) -> Any:
        """A note may name an array's struct, vector or enum, since those are no dtypes."""
        for note in notes:
            is_integer = isinstance(note, type) and issubclass(note, np.integer)
            if is_integer and any(map(_is_enum, self._alternatives((hint,)))):
                return _StoredAs(hint, note)
            if _is_enum(note) and (array := self._array_of(note, hint)):
                return array
            if kinds.spec_of(note) or (isinstance(note, type) and issubclass(note, Vector)):
                if array := self._array_of(note, hint):
                    return array
                raise self._error(
                    f"{note.__name__} can annotate only NDArray[...] or gpu.Buffer[...]. "
                    "Put `| None` outside Annotated[...]."
                )
        return hint

    def _array_of(self, item: Any, hint: Any) -> GenericAlias | None:
        """`hint` with other elements, if it is an array. An enum is stored as the old ones."""
        origin, args = get_origin(hint := self._unwrap(hint)) or hint, get_args(hint)
        is_host = origin is np.ndarray
        if not (is_host or (isinstance(origin, type) and issubclass(origin, kinds.DeviceArray))):
            return None
        if _is_enum(item):
            held = get_args(args[-1]) if is_host and args else args
            item = _StoredAs(item, held[0] if held else Any)
        return GenericAlias(origin, (Any, GenericAlias(np.dtype, item)) if is_host else item)

    def _evaluate(self, text: str) -> Any:
        try:
            return self.namespace.evaluate(text)
        except (NameError, AttributeError) as error:
            raise UndefinedNameError(
                f"{self.where}: cannot read the annotation {text!r}: {error}. "
                "Define or import it before the struct is used, outside `if TYPE_CHECKING`."
            ) from None
        except Exception as error:
            raise self._error(f"cannot read the annotation {text[:200]!r}: {error}") from None

    def _no_c_type(self, spelling: str) -> LayoutError:
        return self._error(
            f"{spelling} has no C type. Use a scalar such as gpu.i32, a @gpu.struct class, "
            "NDArray[...], list[...], str, bytes or gpu.Buffer[...]."
        )

    def _error(self, message: str) -> LayoutError:
        return LayoutError(f"{self.where}: {message}")


def _is_enum(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, IntEnum | IntFlag)


def _pointed_to(kind: FieldKind | kinds.Structured) -> object:
    """Equal for the forms of one C type."""
    if isinstance(kind, kinds.Text):
        return Number(np.dtype(np.int8))
    if isinstance(kind, kinds.StructLink | kinds.StructOnDevice):
        return kind.spec
    item = kind.item if isinstance(kind, kinds.Numbers | kinds.OnDevice | kinds.Items) else kind
    return item.spec if isinstance(item, kinds.Embedded | kinds.Structured) else item
