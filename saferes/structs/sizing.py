"""What can be told of a value without converting it: its length, its dtype, and where it lies."""

from __future__ import annotations

import math
from array import array as TypedArray
from typing import Any

import numpy as np

from saferes.structs import kinds
from saferes.structs.kinds import FieldKind
from saferes.structs.layout import ctype_of
from saferes.structs.pytorch import from_torch_dtype, is_tensor, numbers_in

_HOST_DEVICES = (1, 3)  # To DLPack: plain memory, and page-locked.


def count_of(kind: FieldKind, value: Any) -> int:
    """The number of C elements behind a pointer."""
    if value is None:
        return 0
    if isinstance(value, str):
        return len(value.encode(errors="surrogateescape"))
    if isinstance(value, kinds.UploadedStruct):
        layout, count = value._contents
        return (1 if count is None else count) * (layout.size if _in_bytes(kind) else 1)
    if _in_bytes(kind):
        return _bytes_in(value)
    arrays = kinds.Numbers | kinds.OnDevice
    forms = kind.options if isinstance(kind, kinds.Choice) else (kind,)
    item = next((form.item for form in forms if isinstance(form, arrays)), None)
    is_listed = isinstance(value, list | tuple) and isinstance(forms[0], kinds.Items)
    if item is None or is_listed or isinstance(value, bytes):
        return len(value)
    shape = value.shape if hasattr(value, "shape") else np.shape(_listed(value))
    return math.prod(shape[:-1] if item.lanes > 1 and len(shape) > 1 else shape)


def _in_bytes(kind: FieldKind) -> bool:
    return isinstance(kind, kinds.Anything)


def _bytes_in(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_bytes_in, value))
    if spec := kinds.spec_of(type(value)):
        return ctype_of(kinds.Embedded(spec), next(iter(spec.layouts), "cuda")).size
    return int(value.nbytes if hasattr(value, "nbytes") else memoryview(value).nbytes)


def is_on_device(value: object) -> bool:
    """Ours, or another library's."""
    if isinstance(value, kinds.DeviceArray | kinds.UploadedStruct):
        return True
    if is_tensor(value):
        tensor: Any = value
        return bool(tensor.device.type != "cpu")
    where = getattr(value, "__dlpack_device__", None)
    if isinstance(value, np.ndarray | type) or hasattr(value, "base_data"):
        return not isinstance(value, np.ndarray | type)
    return where()[0] not in _HOST_DEVICES if where else hasattr(value, "__cuda_array_interface__")


def may_be_on_device(value: object) -> bool:
    """Whether others of its type may."""
    marks = ("__dlpack_device__", "__cuda_array_interface__")
    return not isinstance(value, np.ndarray) and any(hasattr(type(value), each) for each in marks)


def dtype_in(value: Any) -> np.dtype[Any] | None:
    """That of a host array of any library."""
    if is_tensor(value):
        return from_torch_dtype(value.dtype)
    if not isinstance(value, (np.ndarray, bytearray, memoryview, TypedArray)):
        return None
    return np.asarray(value).dtype.newbyteorder("=")


def _listed(value: Any) -> Any:
    return numbers_in(value) if isinstance(value, list | tuple) else value
