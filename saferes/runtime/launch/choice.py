"""Which class of argument a parameter gets."""

from __future__ import annotations

from typing import Any

import numpy as np

from saferes.backends.images import Sampler
from saferes.runtime.host.numbers import Misfit, number_type
from saferes.runtime.launch.arguments import Argument
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.launch.fits import ParameterRules
from saferes.runtime.launch.images import ImageArgument, SamplerArgument
from saferes.runtime.launch.local import Local
from saferes.runtime.launch.pointers import LocalArgument, PointerArgument
from saferes.runtime.launch.sizes import SizeRules
from saferes.runtime.launch.strided import Strided
from saferes.runtime.launch.values import (
    NumberArgument,
    OpaqueArgument,
    SmallFloatArgument,
    StructArgument,
    VectorArgument,
)
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources.buffer import Buffer
from saferes.runtime.resources.device_struct import DeviceStruct
from saferes.runtime.resources.image import Image
from saferes.source.scalars import small_floats_in
from saferes.structs.ctype import Scalar, Struct

_MEMORY = (Buffer, DeviceStruct, Strided)
_NUMPY = (np.generic, np.ndarray)
_OF_ARRAYS = ("__dlpack__", "__cuda_array_interface__", "base_data")


class UnknownArgument(Argument):
    """A parameter of a loaded binary, which is taken to be whatever it is given."""

    pointer: Argument
    by_type: dict[type, Argument]  # What only OpenCL C takes.
    opaque: Argument

    def bind(self, value: Any, call: KernelCall) -> None:
        if (argument := self.by_type.get(type(value))) is not None:
            argument.bind(value, call)
        elif self._is_memory(value):
            if self.size and self.size != 8:
                raise Misfit(f"it takes {self.size} bytes, so it is no pointer")
            self.pointer.bind(value, call)
        else:
            self.opaque.bind(value, call)

    def _is_memory(self, value: Any) -> bool:
        if value is None or isinstance(value, _MEMORY):
            return True
        return not isinstance(value, _NUMPY) and any(hasattr(value, n) for n in _OF_ARRAYS)


def _image_argument(common: tuple[SessionState, ParameterRules, SizeRules], axes: int) -> Argument:
    image, parameter = ImageArgument(*common), common[1].parameter
    image.axes, image.writes = axes, not parameter.read_only
    image.takes_floats = parameter.takes_floats
    return image


def argument_for(
    state: SessionState, rules: ParameterRules, sizes: SizeRules, is_opencl_c: bool
) -> Argument:
    kind, ctype, common = rules.parameter.kind, rules.parameter.type, (state, rules, sizes)
    if kind == "pointer":
        return PointerArgument(*common)
    if kind == "local":
        return LocalArgument(*common)
    if kind == "image":
        return _image_argument(common, int(rules.parameter.spelling[-len("2d_t")]))
    if kind == "sampler":
        return SamplerArgument(*common)
    if found := small_floats_in(ctype):
        small = SmallFloatArgument(*common)
        small.vector = VectorArgument(*common)
        small.name, small.vector.lanes = found
        return small
    if kind == "unknown":
        unknown = UnknownArgument(*common)
        unknown.pointer, unknown.opaque = PointerArgument(*common), OpaqueArgument(*common)
        unknown.by_type = {}
        if is_opencl_c:
            unknown.by_type = {Local: LocalArgument(*common), Sampler: SamplerArgument(*common)}
            unknown.by_type[Image] = _image_argument(common, 0)
        return unknown
    if isinstance(ctype, Struct):
        return StructArgument(*common)
    number = number_type(ctype.dtype) if isinstance(ctype, Scalar) else None
    if number is None or not isinstance(ctype, Scalar):
        return OpaqueArgument(*common)
    if ctype.lanes == 1:
        scalar = NumberArgument(*common)
        scalar.number = number
        return scalar
    vector = VectorArgument(*common)
    vector.number, vector.lanes = number, ctype.lanes
    return vector
