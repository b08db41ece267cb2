"""Arguments that are passed by value."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from saferes import structs
from saferes.backends.steps import NOWHERE
from saferes.errors import ArgumentError, UnsupportedError
from saferes.runtime.host.arrays import as_array
from saferes.runtime.host.foreign_values import handle_of, tensor_map_bytes, typed_scalar, untyped
from saferes.runtime.host.numbers import Misfit, NumberType, number_type, plain_number
from saferes.runtime.launch.arguments import Argument
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.launch.images import OBJECTS, use_object
from saferes.runtime.ordering.holding import HeldArray
from saferes.runtime.resources.base import require_in
from saferes.runtime.resources.device_struct import DeviceStruct
from saferes.runtime.resources.image import Image, ImageObject
from saferes.runtime.resources.reach import Loans, reached_by
from saferes.structs.pytorch import is_tensor
from saferes.structs.small_floats import holds_other_floats, is_small_scalar, small_float

_COMPLEX = (complex, np.complexfloating)
_MAY_HAVE_FIELDS = (np.void, np.ndarray)
_TYPED_LANES = (np.ndarray, ctypes.Array)
_SEQUENCES = (tuple, list)
_ONLY_BY_POINTER = (
    "on this backend a struct with pointers must be passed by pointer; declare the parameter as "
    "one, and upload the struct"
)
_ndarray = np.ndarray
_numpy_values = (np.generic, np.ndarray)


class NumberArgument(Argument):
    number: NumberType

    def bind(self, value: Any, call: KernelCall) -> None:
        number = (
            use_object(self, value, call) if type(value) is ImageObject else plain_number(value)
        )
        if number is None:
            number = _typed_number(self, value, self.number)
        if self.number.is_real:
            call.launch.arguments.set_real(self.index, self.number.real(number, False))
        else:
            call.launch.arguments.set_integer(self.index, self.number.integer(number))


def _typed_number(argument: Argument, value: Any, wanted: NumberType) -> Any:
    """The number in a ctypes scalar, a handle or a small float."""
    dtype = wanted.dtype
    if (scalar := typed_scalar(value)) is not None:
        if scalar.dtype == dtype:
            return scalar.item()
        number, cure = untyped(value)
        # Where the number itself does not fit, that is the thing to say.
        wanted.to_bytes(wanted.real(number, False) if wanted.is_real else number)
        raise Misfit(f"it takes {dtype}, not {scalar.dtype}; pass {cure}")
    if _is_handle(argument, value):
        return int(value)
    if isinstance(value, _ndarray) and not value.ndim:
        value = value[()]
    if not is_small_scalar(value):
        raise Misfit(OBJECTS if isinstance(value, Image) else "it takes a number")
    if dtype.kind == "f" and dtype.itemsize == value.itemsize:
        _refuse_other_floats(value.dtype, dtype.name)
    return float(value)


def _is_handle(argument: Argument, value: Any) -> bool:
    """Whether `value` is a handle of `cuda.bindings`. One of the wrong kind is refused."""
    question = ("handle", type(value))
    if question not in argument._answers:
        handle = handle_of(type(value))
        if handle is None:
            return False
        argument.rules.require_handle(handle)
        argument._remember(question, True)
    return True


def _refuse_other_floats(dtype: np.dtype[Any], name: str) -> None:
    if holds_other_floats(dtype, name):
        raise Misfit(f"it takes {name}, not {dtype}; pass each number as float(x)")


def _lane_bytes(wanted: NumberType, lane: Any, lanes: int) -> bytes:
    number = plain_number(lane)
    if number is None:
        if not is_small_scalar(lane):
            raise Misfit(f"it takes {lanes} numbers")
        number = float(lane)
    return wanted.to_bytes(number)


def _integer_bits(value: Any, size: int) -> bytes | None:
    """The bytes of a NumPy or ctypes integer, if it has `size` of them."""
    scalar = value if isinstance(value, _numpy_values) else typed_scalar(value)
    if scalar is None or scalar.ndim or scalar.dtype.kind not in "iu" or scalar.nbytes != size:
        return None
    return as_array(scalar).tobytes()


class VectorArgument(Argument):
    number: NumberType
    lanes: int

    def bind(self, value: Any, call: KernelCall) -> None:
        lanes = value if type(value) is tuple or type(value) is list else self._lanes_of(value)
        if len(lanes) != self.lanes and len(lanes) * self.number.dtype.itemsize != self.size:
            raise Misfit(f"it takes {self.lanes} numbers")
        data = b""
        for lane in lanes:
            data += _lane_bytes(self.number, lane, self.lanes)
        call.launch.set_bytes(self.index, data.ljust(self.size, b"\0"))

    def _lanes_of(self, value: Any) -> Any:
        if isinstance(value, _COMPLEX):
            return value.real, value.imag
        if isinstance(value, _MAY_HAVE_FIELDS) and value.dtype.names and not value.ndim:
            return value.item()[: self.lanes]  # One of pyopencl's vectors.
        try:
            array = as_array(value, None if type(value) is np.ndarray else self.number.dtype)
        except ArgumentError as error:
            raise Misfit(str(error)) from None
        return array.tolist() if array.ndim else ()


class SmallFloatArgument(Argument):
    """CUDA's bfloat16 or an 8-bit float, or a vector of them. Only numbers need ml_dtypes."""

    name: str  # Of their dtype.
    vector: VectorArgument  # Of one lane, for a scalar.

    def bind(self, value: Any, call: KernelCall) -> None:
        if isinstance(value, _numpy_values) and not value.ndim and value.dtype.kind != "b":
            data = self._whole(value)
        else:
            data = _integer_bits(value, self.size)
        if data is None:
            data = self._of_lanes(value) if self.vector.lanes > 1 else self._of_number(value)
        call.launch.set_bytes(self.index, data)

    def _whole(self, value: Any) -> bytes | None:
        """A NumPy scalar of the parameter's size is the float itself, or its bits."""
        if value.nbytes != self.size:
            return None
        _refuse_other_floats(value.dtype, self.name)
        return as_array(value).tobytes()

    def _of_number(self, value: Any) -> bytes:
        lane = self._lane_type()
        number = plain_number(value)
        if number is None:
            number = _typed_number(self, value, lane)
        return lane.to_bytes(lane.real(number, False))

    def _of_lanes(self, value: Any) -> bytes:
        count = self.vector.lanes
        width = self.size // count
        lanes = value if isinstance(value, _SEQUENCES) else self._lanes_of(value, width)
        if len(lanes) != count:
            raise Misfit(f"it takes {count} numbers")
        data = b""
        for lane in lanes:
            data += _integer_bits(lane, width) or _lane_bytes(self._lane_type(), lane, count)
        return data

    def _lanes_of(self, value: Any, width: int) -> Any:
        if isinstance(value, _TYPED_LANES) or is_tensor(value):
            try:
                array = as_array(value)
            except ArgumentError as error:
                raise Misfit(str(error)) from None
            if array.ndim and array.dtype.kind in "iu" and array.itemsize == width:
                return array
        self._lane_type()
        return self.vector._lanes_of(value)

    def _lane_type(self) -> NumberType:
        if self.vector.number is None:
            try:
                number = number_type(small_float(self.name))
            except UnsupportedError as error:
                raise Misfit(str(error)) from None
            assert number is not None
            self.vector.number = number
        return self.vector.number


class StructArgument(Argument):
    """A struct by value."""

    def bind(self, value: Any, call: KernelCall) -> None:
        pack = self._answers.get((type(value),))  # Wrapped, since a class can equal a dtype.
        if pack is None:
            pack = self._remember((type(value),), self._packer_for(type(value)))
        if pack is DeviceStruct:
            data = self._root_of(value, call)
        else:
            data = self._with_pointers(value, call) if pack is Loans else pack(value)
        call.launch.set_bytes(self.index, data)

    def _packer_for(self, cls: type) -> Callable[[Any], Any]:
        if issubclass(cls, DeviceStruct):
            return DeviceStruct
        if handle := handle_of(cls):
            self.rules.require_handle(handle)
            return tensor_map_bytes
        if structs.is_struct_type(cls):
            pack = structs.value_packer(cls, self.state.target)
            if pack is None and not self.state.backend.pointers_by_value:
                raise Misfit(_ONLY_BY_POINTER)
            self.rules.require_struct(structs.layout_of(cls, self.state.target))
            return pack or Loans
        return self._pack_numpy

    def _pack_numpy(self, value: Any) -> bytes:
        if type(value) is complex:
            value = np.complex64(value) if self.size == 8 else np.complex128(value)
        if not isinstance(value, _numpy_values) or value.size != 1:
            raise Misfit(f"it takes struct {self.rules.parameter.type.name} by value")  # type: ignore[union-attr]
        if value.dtype is not self._last_dtype or type(value) is not np.void:
            value = as_array(value)
            self._require_dtype(value.dtype)
        data: bytes = value.tobytes()
        return data

    def _with_pointers(self, value: Any, call: KernelCall) -> bytes:
        """All of them must be null, or lead to memory that is on the device already."""
        packed = structs.pack_by_value(value, Loans(self.state).setting(has_block=False))
        if packed is None:
            raise Misfit("it has pointers to host data, so upload it first")
        lent = list(packed.image.block.lent.values())
        call.reach(reached_by(self.state, lent))
        for each in lent:
            if each.given is not each.memory:  # Nothing else refers to what wraps it.
                call.arrays = [*(call.arrays or ()), HeldArray(each.memory, NOWHERE, 0, 0)]
        return packed.root_bytes

    def _root_of(self, struct: DeviceStruct[Any], call: KernelCall) -> bytes:
        require_in(struct._record, self.state)
        if struct._image.count is not None:
            raise Misfit("it takes one struct, not a list")
        if struct._image.has_pointers and not self.state.backend.pointers_by_value:
            raise Misfit(_ONLY_BY_POINTER)
        call.use(self._use_struct(struct, call), True)
        return struct._root_bytes(call.stream)


class OpaqueArgument(Argument):
    """A value that is known only by its size, which is 0 if that is unknown too."""

    def bind(self, value: Any, call: KernelCall) -> None:
        if type(value) is ImageObject:
            value = np.uint64(use_object(self, value, call))
        elif not isinstance(value, _numpy_values):
            value = self._as_numpy(value)
        if value is None or value.ndim or value.dtype.hasobject:
            raise Misfit(
                "its type is unknown, so it takes a NumPy scalar of exactly that type, "
                "such as np.int32(1) for an int or np.float64(1) for a double"
            )
        if value.dtype is not self._last_dtype:
            self.rules.require_own_floats(value.dtype)
            self._last_dtype = value.dtype
        if self.size and self.size != value.nbytes:
            raise Misfit(f"it takes {self.size} bytes, not {value.nbytes}")
        call.launch.set_bytes(self.index, as_array(value).tobytes())

    def _as_numpy(self, value: Any) -> Any:
        if structs.is_struct_type(type(value)):
            if (pack := structs.value_packer(type(value), self.state.target)) is None:
                raise Misfit("it has pointers, so upload it first, for a pointer parameter")
            return np.void(pack(value))
        if not _is_handle(self, value):
            return typed_scalar(value)
        return np.uint64(int(value)) if self.size == 8 else np.void(tensor_map_bytes(value))
