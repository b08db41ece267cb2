"""Turns an annotation into the kind of field that it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Final, ForwardRef, NewType, Union, get_args, get_origin

import numpy as np

from saferes.errors import ArgumentError, LayoutError
from saferes.structs import kinds
from saferes.structs.kinds import FieldKind, Number
from saferes.structs.limits import MAX_NESTING, require_nesting
from saferes.structs.namespace import Namespace
from saferes.structs.pytorch import from_torch_dtype, is_torch_dtype
from saferes.structs.scalars import Vector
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


class HintReader:
    """Reads the annotation of the field `where`."""

    def __init__(self, where: str, namespace: Namespace) -> None:
        self.where = where
        self.namespace = namespace

    def kind(self, hint: Any, depth: int = 0) -> FieldKind:
        require_nesting(self.where, depth)
        hint = self._unwrap(hint)
        origin, args = get_origin(hint) or hint, get_args(hint)
        if origin is Union or origin is UnionType:
            return self._optional(args, depth)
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

    def _optional(self, args: tuple[Any, ...], depth: int) -> FieldKind:
        others = [arg for arg in map(self._unwrap, args) if arg not in (None, NoneType)]
        if len(others) != 1:
            raise self._error("a C field has one type. The only union allowed is `X | None`.")
        kind = self.kind(others[0], depth + 1)
        if isinstance(kind, kinds.Embedded):
            return kinds.StructLink(kind.spec)
        if not isinstance(kind, kinds.StructLink | kinds.Sized):
            raise self._error("a number cannot be None in C. Drop `| None`, or use an array.")
        return replace(kind, optional=True)

    def _element(self, args: tuple[Any, ...], container: str) -> kinds.Element:
        element = self._unwrap(args[0]) if args else Any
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
            return Number(hint.lane, hint.lanes)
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
        """A note may name an array's struct or vector, which type checkers refuse as a dtype."""
        for note in notes:
            if kinds.spec_of(note) or (isinstance(note, type) and issubclass(note, Vector)):
                origin = get_origin(hint := self._unwrap(hint)) or hint
                if origin is np.ndarray:
                    return GenericAlias(origin, (Any, GenericAlias(np.dtype, note)))
                if isinstance(origin, type) and issubclass(origin, kinds.DeviceArray):
                    return GenericAlias(origin, note)
                raise self._error(
                    f"{note.__name__} can annotate only NDArray[...] or gpu.Buffer[...]. "
                    "Put `| None` outside Annotated[...]."
                )
        return hint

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
