"""The entry points, which take `@struct` classes and `ctypes.Structure` classes alike."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes.errors import ArgumentError, LayoutError
from saferes.structs.block import FieldError
from saferes.structs.c_source import write_declarations
from saferes.structs.ctype import CType, Dialect, Struct, Target, contains_pointers
from saferes.structs.ctypes_layout import ctypes_layout, is_ctypes_struct
from saferes.structs.ctypes_packer import pack_ctypes
from saferes.structs.dtypes import dtype_of
from saferes.structs.host_objects import is_record, takes_positions
from saferes.structs.image import Packed, Setting
from saferes.structs.kinds import StructSpec, reachable, spec_of
from saferes.structs.layout import scalar_of, spec_layout
from saferes.structs.lengths import Lengths
from saferes.structs.packing.graphs import pack_graph, refused
from saferes.structs.packing.plan import bytes_of
from saferes.structs.packing.schema import schema_of
from saferes.structs.paths import root_name
from saferes.structs.pytorch import from_torch_dtype, is_torch_dtype
from saferes.structs.scalars import Vector
from saferes.structs.values import as_list

_DIALECTS: tuple[Dialect, ...] = ("cuda", "opencl")


def is_struct_type(cls: object) -> bool:
    return spec_of(cls) is not None or is_ctypes_struct(cls)


def holds_structs(value: object) -> bool:
    """Whether `value` is for `pack`. Of a list, only the first item that is not None is asked."""
    return is_struct_type(_struct_type(as_list(value)))


def layout_of(cls: type, target: Target) -> Struct:
    """The same object each time, for as long as the class lives."""
    if spec := spec_of(cls):
        return spec_layout(spec, target.dialect)
    if is_ctypes_struct(cls):
        return ctypes_layout(cls)
    if isinstance(cls, list | tuple):
        raise ArgumentError("Expected a struct class, got a list. Pass the classes one by one.")
    if is_struct_type(type(cls)):
        raise ArgumentError(f"Pass the class {type(cls).__name__} itself, not an instance of it.")
    raise ArgumentError(f"{cls!r} is not a struct class. Give one that is made with @gpu.struct.")


def dtype(cls: type, *, backend: str) -> np.dtype[np.void]:
    """The NumPy dtype with the layout that `backend` gives a struct without pointers."""
    layout = layout_of(cls, Target(_dialect(backend)))
    if contains_pointers(layout):
        member = next(each for each in layout.members if contains_pointers(each.type))
        raise LayoutError(
            f"{layout.name}.{member.name} holds a pointer, so {layout.name} has no dtype. "
            "Upload a list of the structs instead, or make the array inline()."
        )
    return dtype_of(layout)


def as_dtype(x: object, dialect: Dialect | None = None) -> np.dtype[Any] | None:
    """The dtype of a vector name, a struct class or a PyTorch dtype. None for anything else."""
    if is_torch_dtype(x):
        return from_torch_dtype(x)
    if not (isinstance(x, type) and (issubclass(x, Vector) or is_struct_type(x))):
        return None
    found: set[np.dtype[Any]] = set()
    for each in (dialect,) if dialect else _DIALECTS:
        if issubclass(x, Vector):
            vector: CType = scalar_of(x.lane, x.lanes, each)
            found.add(dtype_of(vector))
        else:
            found.add(dtype(x, backend=each))
    if len(found) > 1:
        raise LayoutError(
            f"{x.__name__} has one layout on CUDA and another on OpenCL. "
            "Use gpu.dtype(..., backend=) for a struct, or a plain array for a vector."
        )
    return found.pop()


def declarations(classes: Iterable[type], target: Target) -> str:
    """The text that goes in front of a source: `SR_PTR`, and all structs that `classes` reach."""
    return write_declarations(_layouts_to_declare(classes, target), target)


def _layouts_to_declare(classes: Iterable[type], target: Target) -> list[Struct]:
    """No C type leads to what is behind a tagged pointer."""
    layouts = []
    for cls in classes:
        layouts.append(layout_of(cls, target))
        if spec := spec_of(cls):
            layouts += [spec_layout(each, target.dialect) for each in reachable(spec)[1:]]
    return layouts


def declare(*classes: type, backend: str, real_pointers: bool = True) -> str:
    """C declarations of `classes` and all that they reach, with the `SR_PTR` and `SR_SET` macros.

    In a source that saferes compiles, the text suits every device of the backend. For other
    compilers, `real_pointers=False` chooses the offsets of OpenCL without shared virtual memory.
    """
    target = Target(_dialect(backend), real_pointers)
    if target == Target("cuda", real_pointers=False):
        raise ArgumentError("Pointers are always real on CUDA. Drop real_pointers=False.")
    layouts = _layouts_to_declare(classes, target)
    return write_declarations(layouts, target, portable=backend == "opencl")


def struct_type_for(value: Any, given: object) -> type | None:
    """The class by which `value` is packed, if it is structs and not an array. `given` is the
    user's `dtype`.
    """
    value = as_list(value)
    own, spec = _struct_type(value), spec_of(given)
    is_list = is_struct_list(value)
    if is_struct_type(own) and not (is_list and is_struct_type(given)):
        other = spec_of(own)
        return spec.cls if spec and other and other.fields.keys() == spec.fields.keys() else own
    if not isinstance(given, type) or not is_struct_type(given):
        return None
    if is_struct_type(own) or (is_list and not value):
        return given
    if spec is None:
        return None
    first = value[0] if is_list else value
    # Tuples and arrays are the elements of a buffer, if they can be.
    is_object = (
        is_record(first) and not isinstance(first, tuple) and not hasattr(first, "__array__")
    )
    return given if is_object or contains_pointers(spec_layout(spec, "cuda")) else None


def pack(
    value: Any,
    where: Target | Setting,
    lengths: Lengths | None = None,
    *,
    item_type: type | None = None,
) -> Packed:
    """Check a struct or a list of them, and lay out all that it reaches in one block.

    `item_type` is their class, which an empty list or the user's own object cannot tell.
    """
    setting = where if isinstance(where, Setting) else Setting(where)
    value = as_list(value)
    cls = item_type or _struct_type(value)
    if is_ctypes_struct(cls):
        return pack_ctypes(cls, value, setting, lengths)
    spec = spec_of(cls)
    if spec is None:
        raise ArgumentError(f"Expected a struct or a list of structs, got {type(value).__name__}.")
    if lengths is not None:
        raise ArgumentError(
            f"lengths= is for ctypes structs. The arrays of {spec.name} know their own lengths."
        )
    return pack_graph(
        schema_of(spec, setting.target.dialect), value, is_struct_list(value), setting
    )


def pack_by_value(value: Any, setting: Setting) -> Packed | None:
    """One struct with its pointers filled in. None if any leads to host data."""
    try:
        packed = pack(value, setting)
    except ArgumentError:
        if is_ctypes_struct(type(value)):  # It lacks the length of host data.
            return None
        raise
    if packed.pointers:
        return None
    next(packed.pieces(0))
    return packed


def value_packer(cls: type, target: Target) -> Callable[[object], bytes] | None:
    """A function from an instance of `cls` to its bytes. None if it has pointers."""
    layout = layout_of(cls, target)
    if contains_pointers(layout):
        return None
    if (spec := spec_of(cls)) is None:
        # `bytes()` would obey a `__bytes__`.
        read: Callable[[Any], tuple[bytes, ...]] = struct.Struct(f"{layout.size}s").unpack_from
        return lambda value: read(value)[0]
    codec, size = schema_of(spec, target.dialect).root, layout.size

    def pack_value(value: object) -> bytes:
        try:
            return bytes_of(codec, size, value)
        except FieldError as error:
            raise refused([root_name(layout.name)], error) from None

    return pack_value


def structured_array(value: Any, wanted: np.dtype[Any]) -> NDArray[Any]:
    """Structs without pointers, as the elements of a buffer that has their dtype."""
    cls = _struct_type(as_list(value))
    for dialect in _DIALECTS:
        if dtype(cls, backend=dialect) == wanted:
            return _records_in(pack(value, Target(dialect)), wanted)
    raise ArgumentError(
        f"{cls.__name__} does not have the layout of {wanted}. "
        f"Make the buffer with empty(n, {cls.__name__})."
    )


def as_records(value: Any, given: Any, target: Target) -> Any:
    """For the class `given`, a structured array of the rows that NumPy would misread.

    It takes a named tuple by position, and spreads each number of a list over a whole record.
    Anything else comes back as it is.
    """
    spec = spec_of(given)
    if spec is None:
        return value
    rows = value if is_struct_list(value) else [value]
    is_named = any(spec.fields.keys() <= set(getattr(row, "_fields", ())) for row in rows)
    is_listed = rows is value and all(_is_row_of(spec, row) for row in rows)
    if not (is_named or is_listed):
        return value
    packed = pack(value, target, item_type=given)
    return _records_in(packed, dtype_of(packed.image.struct))


def _records_in(packed: Packed, element: np.dtype[Any]) -> NDArray[Any]:
    count = packed.image.count
    return np.ndarray(() if count is None else (count,), element, packed.head)


def _is_row_of(spec: StructSpec, row: Any) -> bool:
    is_plain = isinstance(row, list) or (isinstance(row, np.ndarray) and row.ndim == 1)
    return is_plain and takes_positions(spec) and all(isinstance(each, Number) for each in row)


def is_struct_list(value: object) -> bool:
    return isinstance(value, list | tuple) and not hasattr(value, "_fields")


def _struct_type(value: Any) -> type:
    if isinstance(value, list | tuple):
        return type(next((item for item in value if item is not None), None))
    cls: type = value._type_ if isinstance(value, ctypes.Array | ctypes._Pointer) else type(value)
    return cls


def _dialect(backend: str) -> Dialect:
    for dialect in _DIALECTS:
        if backend == dialect:
            return dialect
    raise ArgumentError(f"backend is 'cuda' or 'opencl', not {backend!r}.")
