"""PyTorch's dtypes and host tensors, as NumPy's. Whoever has one has imported PyTorch already."""

from __future__ import annotations

import re
import sys
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from saferes.errors import ArgumentError
from saferes.structs.small_floats import small_float

_IN_NUMPY = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_IN_ML_DTYPES = re.compile(r"bfloat16|float8_(e4m3fn|e5m2|e4m3fnuz|e5m2fnuz|e8m0fnu)")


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
    if _IN_ML_DTYPES.fullmatch(name):
        return small_float(name)
    raise ArgumentError(f"{dtype} has no NumPy dtype; use another, or torch.uint8 for its bytes")


def from_tensor(tensor: Any) -> NDArray[Any]:
    """The data of a CPU tensor, without a copy where PyTorch can."""
    if tensor.device.type != "cpu":
        cures = "tensor.cpu(), or use s.wrap(tensor)" if tensor.is_cuda else "a CPU tensor"
        raise ArgumentError(f"this tensor is already on a device ({tensor.device}); pass {cures}")
    dtype = from_torch_dtype(tensor.dtype)
    try:
        if _IN_ML_DTYPES.fullmatch(dtype.type.__name__):  # PyTorch gives these only as bits.
            bits = getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")
            tensor = tensor.detach().resolve_neg().view(bits)
        array: NDArray[Any] = tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise ArgumentError(f"this tensor is not a plain array: {error}") from None
    return array.view(dtype)
