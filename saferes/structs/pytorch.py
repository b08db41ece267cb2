"""PyTorch's dtypes and host tensors, as NumPy's. Whoever has one has imported PyTorch already."""

from __future__ import annotations

import re
import sys
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from saferes.errors import ArgumentError
from saferes.structs.small_floats import FRACTION_BITS, is_small_float, small_float

_MAX_DEPTH = 8  # Of lists around tensors.
_IN_NUMPY = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")


class TorchDType(Protocol):
    """`torch.dtype`, for type checkers."""

    @property
    def is_floating_point(self) -> bool: ...
    @property
    def is_signed(self) -> bool: ...


def is_torch_dtype(value: object) -> bool:
    return _is_torch(value, "dtype")


def is_tensor(value: object) -> bool:
    return _is_torch(value, "Tensor")


def _is_torch(value: object, name: str) -> bool:
    cls = getattr(sys.modules.get("torch"), name, None)
    return isinstance(cls, type) and isinstance(value, cls)


def from_torch_dtype(dtype: object) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    if _IN_NUMPY.fullmatch(name):
        return np.dtype(name)
    if name in FRACTION_BITS:
        return small_float(name)
    raise ArgumentError(f"{dtype} has no NumPy dtype; use another, or torch.uint8 for its bytes")


def from_tensor(tensor: Any) -> NDArray[Any]:
    """The data of a CPU tensor, without a copy where PyTorch can."""
    if tensor.device.type != "cpu":
        cures = "tensor.cpu(), or use s.wrap(tensor)" if tensor.is_cuda else "a CPU tensor"
        raise ArgumentError(f"this tensor is already on a device ({tensor.device}); pass {cures}")
    dtype = from_torch_dtype(tensor.dtype)
    try:
        if is_small_float(dtype):  # PyTorch gives these only as bits.
            bits = getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")
            tensor = tensor.detach().resolve_neg().view(bits)
        array: NDArray[Any] = tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise ArgumentError(f"this tensor is not a plain array: {error}") from None
    return array.view(dtype)


def _without_tensors(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """Nested lists with an array for each tensor, since NumPy cannot read every tensor."""
    if is_tensor(value):
        return from_tensor(value)
    if depth and isinstance(value, list | tuple):
        return [_without_tensors(item, depth - 1) for item in value]
    return value


def numbers_in(value: Any, dtype: type | None = None) -> NDArray[Any]:
    """`np.asarray`, also for lists of tensors that have gradients or are of a small float."""
    first = value
    for _ in range(_MAX_DEPTH):
        if isinstance(first, list | tuple) and first:
            first = first[0]
    return np.asarray(_without_tensors(value) if is_tensor(first) else value, dtype)
