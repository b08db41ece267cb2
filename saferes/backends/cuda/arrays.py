"""Reading arrays through DLPack and the CUDA array interface."""

from __future__ import annotations

from typing import Any

import numpy as np

from saferes.backends import dlpack
from saferes.backends.foreign import ForeignArray
from saferes.errors import ArgumentError

_CUDA = dlpack.CUDA
_dtype = np.dtype
_dtypes: dict[int, np.dtype[Any]] = {}


def require_device(device_type: int, device_id: int, ordinal: int) -> None:
    if device_type in (dlpack.CPU, dlpack.CUDA_HOST):
        raise ArgumentError(
            "it is in host memory; move it to the GPU, as with tensor.cuda(), or s.upload() it"
        )
    if device_type not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise ArgumentError("it is on no CUDA device; copy it to one")
    if device_type == dlpack.CUDA and device_id != ordinal:
        raise ArgumentError(
            f"it is on CUDA device {device_id}, and the session on {ordinal}; move it, as with "
            f"tensor.cuda({ordinal}), or open a session on its device"
        )


def take_tensor(array: ForeignArray, ordinal: int) -> None:
    """Fill `array` in from its `tensor`."""
    tensor = array.tensor
    if tensor.device_type != _CUDA or tensor.device_id != ordinal:
        require_device(tensor.device_type, tensor.device_id, ordinal)
    dtype = _dtypes.get(tensor.dtype)
    if dtype is None:
        dtype = _dtypes[tensor.dtype] = dlpack.dtype_of(tensor.dtype)
    array.dtype, array.address = dtype, tensor.address
    array.start_layout()
    itemsize = array.nbytes
    for axis in range(tensor.ndim - 1, -1, -1):
        stride = tensor.stride(axis) * itemsize if tensor.has_strides else array.nbytes
        array.add_axis(tensor.length(axis), stride)
    if array.wants_shape:
        array.shape = tuple([tensor.length(axis) for axis in range(tensor.ndim)])
    if array.nbytes and not array.address:
        raise ArgumentError("it has no memory of its own; pass the plain tensor that it stands for")


def take_capsule(array: ForeignArray, value: Any, stream: int, ordinal: int) -> Any:
    """Gives the capsule, which keeps the memory. Its producer orders `stream`, if not -1."""
    try:
        try:
            capsule = value.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:  # The protocol's way to tell an older producer.
            capsule = value.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"its library refuses to share it: {error}") from None
    array.tensor.read(dlpack.tensor_in(capsule))
    take_tensor(array, ordinal)
    array.read_only = dlpack.is_read_only(capsule)
    return capsule


def take_interface(array: ForeignArray, value: Any) -> int:
    """Gives its stream."""
    try:
        interface = value.__cuda_array_interface__
    except (AttributeError, RuntimeError, TypeError, KeyError) as error:
        raise ArgumentError(
            f"it has no CUDA array interface ({error}); use upload() for host data"
        ) from None
    if interface.get("mask") is not None:
        raise ArgumentError("its mask would be lost; pass the data and the mask apart")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and isinstance(getattr(value, "dtype", None), _dtype):
        dtype = value.dtype
    address, read_only = interface["data"]
    strides = interface.get("strides")
    array.dtype, array.address, array.read_only = dtype, address or 0, bool(read_only)
    array.set_layout(tuple(interface["shape"]), tuple(strides) if strides else None)
    return int(interface.get("stream") or 0)  # Numba names none for the default stream.
