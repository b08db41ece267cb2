"""Whether an element type fits a parameter. A launch asks this once, and keeps the answer."""

from __future__ import annotations

import math
import reprlib
from typing import Any

import numpy as np

from saferes import structs
from saferes.backends.images import Sampler
from saferes.errors import ArgumentError, LayoutError
from saferes.lifetime.resource import Resource
from saferes.runtime.host.foreign_values import (
    TENSOR_MAP,
    TENSOR_MAP_BYTES,
    handle_named,
    handle_of,
    is_address,
)
from saferes.runtime.host.numbers import Misfit, show_number
from saferes.runtime.launch.local import Local
from saferes.runtime.launch.strided import Strided
from saferes.runtime.resources.image import Image, ImageObject
from saferes.source.build import Build
from saferes.source.flaws import Flaws
from saferes.source.layouts import describe, difference, for_record
from saferes.source.scalars import float_name, misreads, small_floats_in
from saferes.source.signature import Parameter
from saferes.structs import cures
from saferes.structs.ctype import (
    Array,
    CType,
    Opaque,
    Pointer,
    Scalar,
    Struct,
    contains_pointers,
    without_arrays,
)
from saferes.structs.small_floats import is_small_float, is_small_scalar, python_name

_COMPLEX_NAMES = ("complex", "cfloat", "cdouble")
ONE_RECORD = -2  # In place of a last axis. Compiled code keeps -1 for errors.


class ParameterRules:
    """Its methods raise `Misfit`, or `LayoutError` for a struct."""

    def __init__(self, build: Build, kernel: str, index: int, parameter: Parameter) -> None:
        self._build = build
        self._kernel = kernel
        self.index = index
        self.parameter = parameter

    def alignment(self) -> int:
        size = 0 if self.parameter.kind == "unknown" else without_arrays(self.parameter.type).size
        return math.gcd(size, 16) if size else 1

    def last_axis(self, dtype: np.dtype[Any]) -> int:
        """What the last axis of a buffer of `dtype` must be; 0 for anything, or `ONE_RECORD`."""
        if self.parameter.kind == "unknown":
            return 0
        ctype = without_arrays(self.parameter.type)
        width = 0
        if isinstance(ctype, Scalar):
            width = _require_numbers(self.parameter, ctype, dtype)
        elif small := small_floats_in(ctype):
            width = _require_small_floats(ctype, *small, dtype)
        elif isinstance(ctype, Pointer):
            if dtype.kind not in "iu" or dtype.itemsize != ctype.size:
                raise Misfit(
                    "it takes addresses, as uint64; for rows of data, have the kernel take a "
                    "struct with a list of arrays"
                )
        elif isinstance(ctype, Struct) and not ctype.size:
            pass  # It is never defined, so this is as good as `void *`.
        elif isinstance(ctype, Struct) and dtype.names:
            width = ONE_RECORD if self._takes_only_one(structs.struct_of_dtype(dtype)) else 0
        elif isinstance(ctype, Struct):
            if not (_is_complex(ctype, dtype) or _is_raw(ctype, dtype)):
                raise Misfit(f"it takes struct {ctype.name}; upload one, or a structured array")
        elif isinstance(ctype, Opaque) and ctype.size not in (0, dtype.itemsize):
            raise Misfit(f"{ctype.name} has {ctype.size} bytes")
        self.require_own_floats(dtype)
        return 0 if isinstance(self.parameter.type, Array) else width

    def require_own_floats(self, dtype: np.dtype[Any]) -> None:
        ctype = without_arrays(self.parameter.type)
        if misreads(ctype, dtype):
            raise Misfit(f"it takes {float_name(ctype)}, or integers that hold its bits")

    def require_struct(self, layout: Struct) -> bool:
        """Gives whether only a single one fits, since its tail is not as long as is declared."""
        ctype = self.parameter.type
        if self.parameter.kind == "unknown" or _may_be_any_struct(ctype):
            return False
        if not isinstance(ctype, Struct):
            raise Misfit('that is no struct parameter; buffer("field") gives one array')
        return self._takes_only_one(layout)

    def _takes_only_one(self, layout: Struct) -> bool:
        """Raises if not even one fits."""
        self._build.require_layout(self._kernel, self.parameter, layout)
        declared = self.parameter.type
        is_header = for_record(self.parameter, layout) is not declared
        return is_header and difference(declared, layout) is not None

    def several_records(self, count: int) -> LayoutError:
        name = describe(self.parameter.type)
        return LayoutError(
            f"parameter '{self.parameter.name}' of kernel '{self._kernel}' takes {name}, and got "
            f"{count} records whose last array has another length. The kernel would look for all "
            f"but the first in the wrong place. Pass one record, or give {name} that length."
        )

    def other_rows(self, shape: tuple[int, ...], width: int) -> Misfit:
        ctype = self.parameter.type
        cure = cures.for_rows(shape, width, ctype.lanes if isinstance(ctype, Scalar) else width)
        return Misfit(f"its last axis must have {width} elements; {cure}")

    def other_local(self, misfit: Misfit) -> Misfit:
        """In place of `misfit`, whose advice is about buffers."""
        ctype = without_arrays(self.parameter.type)
        if not isinstance(ctype, Scalar):
            return Misfit(f"{str(misfit).partition(';')[0]}; give gpu.local() that type")
        dtype = python_name(ctype.dtype.name)
        if ctype.lanes > 1:  # With one lane for a dtype, the count would give too little room.
            dtype = f"({dtype}, {ctype.size // ctype.dtype.itemsize})"
        return Misfit(f"it takes {describe(ctype)} elements; give gpu.local() the dtype {dtype}")

    def require_handle(self, handle: str) -> None:
        """`handle` is the driver's name for the type of a `cuda.bindings` object."""
        ctype, size = self.parameter.type, TENSOR_MAP_BYTES if handle == TENSOR_MAP else 8
        if not isinstance(ctype, Scalar):
            name = getattr(ctype, "name", "")
            fits = (
                handle == TENSOR_MAP and handle in name
            ) or name == f"{size} bytes"  # All that `extern "C"` tells.
        elif ctype.typedefs is None:  # A symbol names only the type behind a typedef.
            fits = self.parameter.spelling == "unsigned long long"
        else:
            fits = handle in map(handle_named, ctype.typedefs)
        if not fits or ctype.size != size:
            raise Misfit(f"a {handle} goes only to a parameter that is declared as one")

    def refusal(self, argument: Any, misfit: Misfit) -> ArgumentError:
        return ArgumentError(
            f"kernel {self._kernel!r}, argument {self.index + 1} ({declaration(self.parameter)}), "
            f"cannot be {_describe(argument)}: {misfit}"
        )


def _require_small_floats(ctype: CType, name: str, lanes: int, dtype: np.dtype[Any]) -> int:
    """In a loaded binary `ctype` has no size, and then any shape will do."""
    if dtype.name == name:
        return lanes if lanes > 1 and ctype.size else 0
    if ctype.size in (0, dtype.itemsize) and not misreads(ctype, dtype):
        return 0  # Their bits.
    raise _other_elements(name, dtype)


def _other_elements(name: str, given: np.dtype[Any]) -> Misfit:
    written = python_name(name)
    cure = cures.instead_of_converting(given, name) or (
        f"convert it, as in s.upload(data, {written}), tensor.to(torch.{name}) or "
        f"array.astype({written})"
    )
    return Misfit(f"it takes {name} elements; {cure}")


def _require_numbers(parameter: Parameter, ctype: Scalar, dtype: np.dtype[Any]) -> int:
    lane = ctype.dtype
    if dtype == lane:
        return ctype.size // lane.itemsize if ctype.lanes > 1 else 0
    if dtype.itemsize == ctype.size and ctype.lanes > 1:
        if dtype.kind == "c" and lane.kind == "f" and ctype.lanes == 2:
            return 0
        if dtype.names and all(dtype[name].base == lane for name in dtype.names):
            return 0
    elif lane.itemsize == 1 and lane.kind in "iu":
        is_text = "char" in parameter.spelling.split() and "signed" not in parameter.spelling
        if dtype.kind in "bS" or (is_text and dtype == np.uint8):
            return 0
    elif dtype.kind in "mM" and lane == np.int64 and ctype.lanes == 1:
        return 0
    if is_small_float(dtype) and lane.kind in "iu" and lane.itemsize == dtype.itemsize:
        raise Misfit(f"it takes {lane} elements; for the bits, use {cures.view_as(lane.name)}")
    if dtype.kind == "c" and ctype.lanes == 2 and lane.char in "fd":
        raise _other_elements(f"complex{8 * ctype.size}", dtype)
    raise _other_elements(lane.name, dtype)


def _may_be_any_struct(ctype: CType) -> bool:
    """Whether it is void, or a type of which a loaded binary gives only the name."""
    is_bare_name = isinstance(ctype, Opaque) and not ctype.size and "*" not in ctype.name
    return is_bare_name and not small_floats_in(ctype)


def _is_complex(ctype: Struct, dtype: np.dtype[Any]) -> bool:
    named_so = any(word in ctype.name.lower() for word in _COMPLEX_NAMES)
    return dtype.kind == "c" and dtype.itemsize == ctype.size and named_so


def _is_raw(ctype: Struct, dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is bare bytes, for a struct that `program.dtype` can give no dtype for."""
    is_bytes = dtype == np.dtype((np.void, ctype.size))
    return is_bytes and (contains_pointers(ctype) or Flaws().of(ctype) is not None)


def declaration(parameter: Parameter) -> str:
    return f"{parameter.spelling} {parameter.name}".replace("* ", "*").strip()


def advice_for_a_pointer(argument: Any) -> str:
    if isinstance(argument, Image):
        return "an image has no address; copy_from() it into a Buffer"
    if is_address(argument):
        return "an address has no type or size; s.wrap_pointer() makes a Buffer of it"
    is_array = hasattr(argument, "__array__") and not isinstance(argument, np.generic)
    is_data = is_array or isinstance(argument, list | tuple | bytes | bytearray)
    upload = "; upload it first" if is_data or structs.holds_structs(argument) else ""
    return f"it takes a Buffer, an array on the device, a struct or None{upload}"


def _describe(argument: Any) -> str:
    if isinstance(argument, Strided):
        return _describe(argument.array)
    if isinstance(argument, Resource):
        return argument._record.describe()
    if isinstance(argument, ImageObject | Sampler):
        return repr(argument)
    if isinstance(argument, np.ndarray):
        return f"a host array ({argument.dtype}{list(argument.shape)})"
    if handle_of(type(argument)):
        return f"a {type(argument).__name__}"
    if is_small_scalar(argument):  # It prints as a bare number.
        return f"{python_name(argument.dtype.name)}({argument})"
    if isinstance(argument, Local):
        return f"gpu.local({argument.count}, {getattr(argument.dtype, '__name__', argument.dtype)})"
    if hasattr(argument, "dtype") and not isinstance(argument, np.generic | type):
        shape = list(getattr(argument, "shape", ()))
        return f"this {type(argument).__name__} ({argument.dtype}{shape})"
    if hasattr(argument, "__array__") and not isinstance(argument, np.generic):
        return f"a {type(argument).__name__}"
    return show_number(argument) if isinstance(argument, int) else reprlib.repr(argument)
