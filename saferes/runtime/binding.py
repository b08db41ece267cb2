"""Checking a launch's arguments against the compiled signature."""

from __future__ import annotations

import math
import reprlib
from functools import partial
from typing import Any

import numpy as np

from saferes import structs
from saferes.backends.protocol import NULL, Function, Geometry, Launch, Memory, Step
from saferes.errors import ArgumentError
from saferes.lifetime.record import Record
from saferes.lifetime.resource import Resource
from saferes.runtime import hostdata, values
from saferes.runtime.buffer import Buffer
from saferes.runtime.context import Context
from saferes.runtime.device_struct import DeviceStruct
from saferes.runtime.geometry import require_room
from saferes.runtime.lane import Lane
from saferes.runtime.param import Param
from saferes.runtime.recording import Operation, Variable
from saferes.runtime.region import Region
from saferes.runtime.values import Local, Misfit
from saferes.source.build import Build
from saferes.source.signature import Parameter
from saferes.structs.ctype import Array, CType, Opaque, Pointer, Scalar, Struct

_MAX_REMEMBERED = 64
_COMPLEX_NAMES = ("complex", "cfloat", "cdouble")


class _Call:
    """What one launch's arguments use."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.reads: list[Region] = []
        self.writes: list[Region] = []
        self.reached: list[Memory] = []
        self.local_bytes = 0


class Binder:
    """One kernel's checks. It remembers what has passed, for itself and for the fast path."""

    def __init__(self, context: Context, build: Build, name: str, function: Function) -> None:
        self._context = context
        self._build = build
        self._name = name
        self._function = function
        self._parameters = function.signature.parameters
        # For each parameter: the tokens of the buffers, or the types of the numbers, that fit.
        self.accepted: list[set[object]] = [set() for _ in self._parameters]
        self._layouts: set[tuple[int, object]] = set()

    def bind(self, arguments: tuple[Any, ...], geometry: Geometry, lane: Lane) -> Operation:
        if len(arguments) != len(self._parameters):
            listed = ", ".join(map(_declaration, self._parameters))
            raise ArgumentError(
                f"kernel {self._name!r} takes {len(self._parameters)} arguments ({listed}), "
                f"and was given {len(arguments)}"
            )
        call, converted, variables = _Call(lane), [], []
        needs: list[Record] = []
        function = self._function
        for index, argument in enumerate(arguments):
            if isinstance(argument, Param):
                argument._require_in(self._context)
                convert = partial(self._convert, call, index)
                variables.append(Variable(len(function.before), index, argument, convert))
                needs.append(argument._record)
                argument = argument._value
            converted.append(self._convert(call, index, argument))
        require_room(function, call.local_bytes)
        launch = Launch(function, geometry, converted, call.reached)
        steps: list[Step] = []
        if all(geometry.threads):
            steps = [*function.before, launch, *function.after]
        return Operation(steps, call.reads, call.writes, needs, variables if steps else ())

    def _convert(self, call: _Call, index: int, argument: Any) -> Any:
        parameter = self._parameters[index]
        try:
            if isinstance(argument, Buffer | DeviceStruct):
                argument._require_in(self._context)
            if parameter.kind == "pointer":
                return self._pointer(call, index, argument)
            if parameter.kind == "local":
                return self._local(call, index, argument)
            if parameter.kind == "value":
                return self._value(call, index, argument)
            return self._unknown(call, index, argument)
        except Misfit as misfit:
            raise ArgumentError(
                f"kernel {self._name!r}, argument {index + 1} ({_declaration(parameter)}), "
                f"cannot be {_describe(argument)}: {misfit}"
            ) from None

    def _accept(self, index: int, sign: object) -> None:
        if len(self.accepted[index]) > _MAX_REMEMBERED:
            self.accepted[index].clear()
        if sign is not None:
            self.accepted[index].add(sign)

    def _pointer(self, call: _Call, index: int, argument: Any) -> Any:
        parameter = self._parameters[index]
        if argument is None:
            return NULL
        if not isinstance(argument, Buffer | DeviceStruct):
            is_data = _is_host_array(argument) or structs.holds_structs(argument)
            raise Misfit("it takes a Buffer, a struct or None" + "; upload it first" * is_data)
        region, writing = argument._record, not parameter.read_only
        if isinstance(argument, DeviceStruct):
            if parameter.type != Opaque("void") and parameter.kind != "unknown":
                self._require_struct(index, parameter.type, argument._image.struct)
            argument._passed_by_pointer()
            writing = writing or argument._image.has_pointers
            _follow(call, argument)
        elif region.token not in self.accepted[index] and parameter.kind != "unknown":
            self._require_elements(index, parameter.type, region.spec.dtype, region.spec.shape)
            if region.address % (alignment := _alignment(parameter.type)):
                raise Misfit(f"the view does not start at a multiple of {alignment} bytes")
            if region.read_only and writing:
                raise Misfit("that memory is read-only, so declare the parameter const")
        self._accept(index, region.token)
        (call.writes if writing else call.reads).append(region)
        return region.span

    def _require_elements(
        self, index: int, ctype: CType, dtype: np.dtype[Any], shape: tuple[int, ...] | None
    ) -> None:
        """`shape` is None where it does not matter."""
        if isinstance(ctype, Array):
            self._require_elements(index, ctype.item, dtype, None)
        elif isinstance(ctype, Scalar):
            _require_numbers(self._parameters[index], ctype, dtype, shape)
        elif isinstance(ctype, Pointer):
            if dtype.kind not in "iu" or dtype.itemsize != ctype.size:
                raise Misfit("it takes addresses: uint64, or a struct with a list of arrays")
        elif isinstance(ctype, Struct) and dtype.names:
            self._require_struct(index, ctype, dtype)
        elif isinstance(ctype, Struct):
            if not _is_complex(ctype, dtype):
                raise Misfit(f"it takes struct {ctype.name}: upload one, or a structured array")
        elif ctype.size not in (0, dtype.itemsize):
            raise Misfit(f"{ctype.name} has {ctype.size} bytes")

    def _require_struct(self, index: int, ctype: CType, given: Struct | np.dtype[Any]) -> None:
        if not isinstance(ctype, Struct):
            raise Misfit('that is no struct parameter; buffer("field") gives one array')
        if (index, given) not in self._layouts:
            layout = given if isinstance(given, Struct) else structs.struct_of_dtype(given)
            self._build.require_layout(self._name, self._parameters[index], layout)
            if len(self._layouts) > _MAX_REMEMBERED:
                self._layouts.clear()
            self._layouts.add((index, given))

    def _local(self, call: _Call, index: int, argument: Any) -> int:
        if not isinstance(argument, Local):
            raise Misfit("it takes gpu.local(count, dtype)")
        dtype, inner = hostdata.element_type(argument.dtype, self._context.target)
        if self._parameters[index].kind == "local":
            try:
                self._require_elements(index, self._parameters[index].type, dtype, None)
            except Misfit as misfit:
                problem = str(misfit).partition(";")[0]  # Its advice is about buffers.
                raise Misfit(f"{problem}; give gpu.local() that type") from None
        nbytes = argument.count * dtype.itemsize * math.prod(inner)
        call.local_bytes += -(-nbytes // 16) * 16
        return nbytes

    def _value(self, call: _Call, index: int, argument: Any) -> Any:
        ctype = self._parameters[index].type
        if isinstance(ctype, Scalar) and ctype.lanes == 1:
            result = values.number(argument, ctype.dtype)
            # Packing checks the range, so every value of these types is safe on the fast path.
            exact = {"f": (float, np.float32, np.float16), "b": (bool, np.bool_)}
            if isinstance(argument, exact.get(ctype.dtype.kind, (int, np.integer))):
                self._accept(index, type(argument))
            return result
        if isinstance(ctype, Scalar):
            return values.vector(argument, ctype)
        if isinstance(ctype, Struct):
            return self._struct_value(call, index, ctype, argument)
        return values.numpy_bytes(argument, ctype.size)

    def _struct_value(self, call: _Call, index: int, ctype: Struct, argument: Any) -> bytes:
        context = self._context
        if isinstance(argument, DeviceStruct):
            image = argument._image
            if image.count is not None:
                raise Misfit("it takes one struct, not a list")
            if image.has_pointers and not context.backend.pointers_by_value:
                raise Misfit("on this backend a struct with pointers must be passed by pointer")
            if self._parameters[index].kind != "unknown":
                self._require_struct(index, ctype, image.struct)
            call.writes.append(argument._record)
            _follow(call, argument)
            return argument._root_bytes(call.lane)
        if structs.is_struct_type(type(argument)):
            packed = structs.pack(argument, context.target)
            if packed.image.has_pointers:
                raise Misfit("it has pointers, so upload it first")
            self._require_struct(index, ctype, packed.image.struct)
            return packed.root_bytes
        if type(argument) is complex:
            argument = np.complex64(argument) if ctype.size == 8 else np.complex128(argument)
        if not isinstance(argument, np.generic | np.ndarray) or argument.size != 1:
            raise Misfit(f"it takes struct {ctype.name} by value")
        array = hostdata.as_array(argument)
        self._require_elements(index, ctype, array.dtype, None)
        return array.tobytes()

    def _unknown(self, call: _Call, index: int, argument: Any) -> Any:
        size = self._parameters[index].type.size
        if isinstance(argument, Local) and self._function.signature.exact_threads:
            return self._local(call, index, argument)
        if argument is None or isinstance(argument, Buffer | DeviceStruct):
            if size not in (0, 8):
                raise Misfit(f"it takes {size} bytes, so it is no pointer")
            return self._pointer(call, index, argument)
        return values.numpy_bytes(argument, size)


def _follow(call: _Call, struct: DeviceStruct[Any]) -> None:
    for region in struct._reach:
        region.require_live()
        call.writes.append(region)
        if region.spec.nbytes:
            call.reached.append(region.memory)


def _require_numbers(
    parameter: Parameter, ctype: Scalar, dtype: np.dtype[Any], shape: tuple[int, ...] | None
) -> None:
    lane = ctype.dtype
    width = ctype.size // lane.itemsize
    if dtype == lane:
        if ctype.lanes > 1 and shape is not None and shape[-1:] != (width,):
            advice = f"use reshape(-1, {width})" if len(shape) < 2 else "pad the rows, or reshape()"
            raise Misfit(f"its last axis must have {width} elements; {advice}")
        return
    if dtype.itemsize == ctype.size and ctype.lanes > 1:
        if dtype.kind == "c" and lane.kind == "f" and ctype.lanes == 2:
            return
        if dtype.names and all(dtype[name].base == lane for name in dtype.names):
            return
    elif lane.itemsize == 1 and lane.kind in "iu":
        is_text = "char" in parameter.spelling.split() and "signed" not in parameter.spelling
        if dtype.kind in "bS" or (is_text and dtype == np.uint8):
            return
    elif dtype.kind in "mM" and lane == np.int64 and ctype.lanes == 1:
        return
    raise Misfit(f"it takes {lane} elements; make it so, as in s.upload(data, np.{lane})")


def _is_complex(ctype: Struct, dtype: np.dtype[Any]) -> bool:
    named_so = any(word in ctype.name.lower() for word in _COMPLEX_NAMES)
    return dtype.kind == "c" and dtype.itemsize == ctype.size and named_so


def _alignment(ctype: CType) -> int:
    if isinstance(ctype, Array):
        return _alignment(ctype.item)
    return math.gcd(ctype.size, 16) if ctype.size else 1


def _declaration(parameter: Parameter) -> str:
    return f"{parameter.spelling} {parameter.name}".replace("* ", "*").strip()


def _is_host_array(argument: Any) -> bool:
    is_array = hasattr(argument, "__array__") and not isinstance(argument, np.generic)
    return is_array or isinstance(argument, list | tuple | bytes | bytearray)


def _describe(argument: Any) -> str:
    if isinstance(argument, Resource):
        return argument._record.describe()
    if isinstance(argument, np.ndarray):
        return f"a host array ({argument.dtype}{list(argument.shape)})"
    if isinstance(argument, Local):
        return f"gpu.local({argument.count}, {getattr(argument.dtype, '__name__', argument.dtype)})"
    if hasattr(argument, "__array__") and not isinstance(argument, np.generic):
        return f"a {type(argument).__name__}"
    if isinstance(argument, int) and argument.bit_length() > 256:
        return "so large an integer"
    return reprlib.repr(argument)
