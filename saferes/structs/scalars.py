"""The names of C's scalars and vectors.

To a type checker they are Python's numbers, so that a field takes a plain `3`. At run time the
scalars are NumPy's own types, so that they serve as dtypes too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "double2",
    "double3",
    "double4",
    "f16",
    "f32",
    "f64",
    "float2",
    "float3",
    "float4",
    "i8",
    "i16",
    "i32",
    "i64",
    "int2",
    "int3",
    "int4",
    "u8",
    "u16",
    "u32",
    "u64",
    "uint2",
    "uint3",
    "uint4",
]


class Vector(tuple[Any, ...]):
    """The base of the vector names. `float2(1, 2)` is the tuple `(1, 2)`."""

    __slots__ = ()
    lane: ClassVar[np.dtype[Any]]
    lanes: ClassVar[int]

    def __new__(cls, *values: Any) -> Any:
        return values


def _vector(name: str, lane: type[np.generic]) -> type[Vector]:
    return type(name, (Vector,), {"lane": np.dtype(lane), "lanes": int(name[-1])})


if TYPE_CHECKING:
    i8: TypeAlias = int
    i16: TypeAlias = int
    i32: TypeAlias = int
    i64: TypeAlias = int
    u8: TypeAlias = int
    u16: TypeAlias = int
    u32: TypeAlias = int
    u64: TypeAlias = int
    f16: TypeAlias = float
    f32: TypeAlias = float
    f64: TypeAlias = float
    float2: TypeAlias = Sequence[float] | NDArray[Any]
    float3: TypeAlias = Sequence[float] | NDArray[Any]
    float4: TypeAlias = Sequence[float] | NDArray[Any]
    double2: TypeAlias = Sequence[float] | NDArray[Any]
    double3: TypeAlias = Sequence[float] | NDArray[Any]
    double4: TypeAlias = Sequence[float] | NDArray[Any]
    int2: TypeAlias = Sequence[int] | NDArray[Any]
    int3: TypeAlias = Sequence[int] | NDArray[Any]
    int4: TypeAlias = Sequence[int] | NDArray[Any]
    uint2: TypeAlias = Sequence[int] | NDArray[Any]
    uint3: TypeAlias = Sequence[int] | NDArray[Any]
    uint4: TypeAlias = Sequence[int] | NDArray[Any]
else:
    i8 = np.int8
    i16 = np.int16
    i32 = np.int32
    i64 = np.int64
    u8 = np.uint8
    u16 = np.uint16
    u32 = np.uint32
    u64 = np.uint64
    f16 = np.float16
    f32 = np.float32
    f64 = np.float64
    float2 = _vector("float2", np.float32)
    float3 = _vector("float3", np.float32)
    float4 = _vector("float4", np.float32)
    double2 = _vector("double2", np.float64)
    double3 = _vector("double3", np.float64)
    double4 = _vector("double4", np.float64)
    int2 = _vector("int2", np.int32)
    int3 = _vector("int3", np.int32)
    int4 = _vector("int4", np.int32)
    uint2 = _vector("uint2", np.uint32)
    uint3 = _vector("uint3", np.uint32)
    uint4 = _vector("uint4", np.uint32)
