"""The parts of DLPack that both importing and exporting need."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from saferes.errors import ArgumentError
from saferes.structs.small_floats import small_float

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
SMALL_FLOAT_CODES = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_SMALL_FLOATS = {code: name for name, code in SMALL_FLOAT_CODES.items()}
# Where the DLTensor is, in a DLManagedTensor and in a DLManagedTensorVersioned.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_READ_ONLY = 1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_in(capsule: Any) -> int:
    """The address of its DLTensor."""
    name = _capsule_name(capsule)
    address: int = _capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name]
    return address


def is_read_only(capsule: Any) -> bool:
    has_flags = _TENSOR_OFFSETS[_capsule_name(capsule)] > 0
    return has_flags and bool(
        ctypes.c_uint64.from_address(tensor_in(capsule) - 8).value & _READ_ONLY
    )


def exchange_functions(cls: type) -> tuple[int, int]:
    """The addresses of the C functions that describe an instance and give the stream, or 0."""
    capsule = getattr(cls, "__dlpack_c_exchange_api__", None)
    if capsule is None:
        return 0, 0
    table = _capsule_pointer(capsule, b"dlpack_exchange_api")
    if ctypes.c_uint32.from_address(table).value != 1:  # The major version.
        return 0, 0
    describe, ask_stream = (ctypes.c_size_t * 2).from_address(table + 40)
    return describe, ask_stream


def dtype_of(packed: int) -> np.dtype[Any]:
    """From `DLTensor.dtype`."""
    code, bits, lanes = packed & 0xFF, packed >> 8 & 0xFF, packed >> 16
    if lanes == 1 and code in _SMALL_FLOATS:
        return small_float(_SMALL_FLOATS[code])
    if lanes != 1 or code not in _KINDS or bits % 8 or (code, bits) == (5, 32):
        raise ArgumentError("NumPy has no type for its elements; view them as integers")
    return np.dtype(f"{_KINDS[code]}{bits // 8}")


def relabel(capsule: Any, device: tuple[int, int], dtype: np.dtype[Any], is_empty: bool) -> None:
    """Correct what NumPy could not say about the array in `capsule`."""
    tensor = tensor_in(capsule)
    (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = [*device]
    if dtype.name in SMALL_FLOAT_CODES:
        ctypes.c_uint8.from_address(tensor + 20).value = SMALL_FLOAT_CODES[dtype.name]
    if is_empty:
        ctypes.c_void_p.from_address(tensor).value = None
