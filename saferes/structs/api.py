"""The entry points, which take `@struct` classes and `ctypes.Structure` classes alike."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes.errors import ArgumentError, LayoutError
from saferes.structs.c_source import write_declarations
from saferes.structs.ctype import CType, Dialect, Struct, Target, contains_pointers
from saferes.structs.ctypes_layout import ctypes_layout, is_ctypes_struct
from saferes.structs.ctypes_packer import pack_ctypes
from saferes.structs.dtypes import dtype_of
from saferes.structs.image import Packed
from saferes.structs.kinds import spec_of
from saferes.structs.layout import scalar_of, spec_layout
from saferes.structs.lengths import Lengths
from saferes.structs.packer import pack_graph
from saferes.structs.pytorch import from_torch_dtype, is_torch_dtype
from saferes.structs.records import compile_value_packer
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
    raise ArgumentError(f"{cls!r} is not a struct class. Put @gpu.struct on it.")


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
    layouts = [layout_of(cls, target) for cls in classes]
    return write_declarations(layouts, target)


def declare(*classes: type, backend: str, real_pointers: bool = True) -> str:
    """C declarations of `classes` and all that they reach, with the `SR_PTR` and `SR_SET` macros.

    In a source that saferes compiles, the text suits every device of the backend. For other
    compilers, `real_pointers=False` chooses the offsets of OpenCL without shared virtual memory.
    """
    target = Target(_dialect(backend), real_pointers)
    if target == Target("cuda", real_pointers=False):
        raise ArgumentError("Pointers are always real on CUDA. Drop real_pointers=False.")
    layouts = [layout_of(cls, target) for cls in classes]
    return write_declarations(layouts, target, portable=backend == "opencl")


def pack(
    value: Any, target: Target, lengths: Lengths | None = None, *, item_type: type | None = None
) -> Packed:
    """Check a struct or a list of them, and lay out all that it reaches in one block.

    `item_type` is the class of a list's items, which an empty list cannot tell.
    """
    value = as_list(value)
    cls = item_type if item_type and isinstance(value, list | tuple) else _struct_type(value)
    if is_ctypes_struct(cls):
        return pack_ctypes(cls, value, target, lengths)
    spec = spec_of(cls)
    if spec is None:
        raise ArgumentError(f"Expected a struct or a list of structs, got {type(value).__name__}.")
    if lengths is not None:
        raise ArgumentError(
            f"lengths= is for ctypes structs. The arrays of {spec.name} know their own lengths."
        )
    return pack_graph(spec, value, target)


def value_packer(cls: type, target: Target) -> Callable[[object], bytes] | None:
    """A fast `pack(value, target).root_bytes` for instances of `cls`. None if it has pointers.

    Making it is slow. It keeps no state between calls, and refers to `cls`.
    """
    layout = layout_of(cls, target)
    if contains_pointers(layout):
        return None

    def pack_slowly(value: object) -> bytes:
        """Only `pack` knows the path of a bad field."""
        packed = pack(value, target)
        if packed.image.struct is not layout or packed.image.count is not None:
            raise ArgumentError(f"Expected one {layout.name}, got {packed.image.label}.")
        return packed.root_bytes

    if spec := spec_of(cls):
        return compile_value_packer(spec, target.dialect, pack_slowly)
    # `bytes()` would obey a `__bytes__`.
    read: Callable[[Any], tuple[bytes, ...]] = struct.Struct(f"{layout.size}s").unpack_from

    def copy_bytes(value: object) -> bytes:
        return read(value)[0] if type(value) is cls else pack_slowly(value)

    return copy_bytes


def structured_array(value: Any, wanted: np.dtype[Any]) -> NDArray[Any]:
    """Structs without pointers, as the elements of a buffer that has their dtype."""
    cls = _struct_type(as_list(value))
    for dialect in _DIALECTS:
        if dtype(cls, backend=dialect) == wanted:
            packed = pack(value, Target(dialect))
            count = packed.image.count
            return np.ndarray(() if count is None else (count,), wanted, packed.head)
    raise ArgumentError(
        f"{cls.__name__} does not have the layout of {wanted}. "
        f"Make the buffer with empty(n, {cls.__name__})."
    )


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
