"""The names of C's scalars and vectors.

To a type checker they are Python's numbers, so that a field takes a plain `3`. At run time the
scalars are NumPy's own types, so that they serve as dtypes too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray


class Vector(tuple[Any, ...]):
    """The base of the vector names. `float2(1, 2)` is the tuple `(1, 2)`."""

    __slots__ = ()
    lane: ClassVar[np.dtype[Any]]
    lanes: ClassVar[int]

    def __new__(cls, *values: Any) -> Any:
        return values


class AnyPointer:
    """The annotation of a `void *`, which takes any struct, array or buffer."""


def _vectors(name: str, lane: type[np.generic]) -> list[type[Vector]]:
    return [
        type(f"{name}{lanes}", (Vector,), {"lane": np.dtype(lane), "lanes": lanes})
        for lanes in (2, 3, 4, 8, 16)
    ]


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
    Integers: TypeAlias = Sequence[int] | NDArray[Any]
    Reals: TypeAlias = Sequence[float] | NDArray[Any]
    char2: TypeAlias = Integers
    char3: TypeAlias = Integers
    char4: TypeAlias = Integers
    char8: TypeAlias = Integers
    char16: TypeAlias = Integers
    uchar2: TypeAlias = Integers
    uchar3: TypeAlias = Integers
    uchar4: TypeAlias = Integers
    uchar8: TypeAlias = Integers
    uchar16: TypeAlias = Integers
    short2: TypeAlias = Integers
    short3: TypeAlias = Integers
    short4: TypeAlias = Integers
    short8: TypeAlias = Integers
    short16: TypeAlias = Integers
    ushort2: TypeAlias = Integers
    ushort3: TypeAlias = Integers
    ushort4: TypeAlias = Integers
    ushort8: TypeAlias = Integers
    ushort16: TypeAlias = Integers
    int2: TypeAlias = Integers
    int3: TypeAlias = Integers
    int4: TypeAlias = Integers
    int8: TypeAlias = Integers
    int16: TypeAlias = Integers
    uint2: TypeAlias = Integers
    uint3: TypeAlias = Integers
    uint4: TypeAlias = Integers
    uint8: TypeAlias = Integers
    uint16: TypeAlias = Integers
    long2: TypeAlias = Integers
    long3: TypeAlias = Integers
    long4: TypeAlias = Integers
    long8: TypeAlias = Integers
    long16: TypeAlias = Integers
    ulong2: TypeAlias = Integers
    ulong3: TypeAlias = Integers
    ulong4: TypeAlias = Integers
    ulong8: TypeAlias = Integers
    ulong16: TypeAlias = Integers
    float2: TypeAlias = Reals
    float3: TypeAlias = Reals
    float4: TypeAlias = Reals
    float8: TypeAlias = Reals
    float16: TypeAlias = Reals
    double2: TypeAlias = Reals
    double3: TypeAlias = Reals
    double4: TypeAlias = Reals
    double8: TypeAlias = Reals
    double16: TypeAlias = Reals
    void_ptr: TypeAlias = Any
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
    char2, char3, char4, char8, char16 = _vectors("char", np.int8)
    uchar2, uchar3, uchar4, uchar8, uchar16 = _vectors("uchar", np.uint8)
    short2, short3, short4, short8, short16 = _vectors("short", np.int16)
    ushort2, ushort3, ushort4, ushort8, ushort16 = _vectors("ushort", np.uint16)
    int2, int3, int4, int8, int16 = _vectors("int", np.int32)
    uint2, uint3, uint4, uint8, uint16 = _vectors("uint", np.uint32)
    long2, long3, long4, long8, long16 = _vectors("long", np.int64)
    ulong2, ulong3, ulong4, ulong8, ulong16 = _vectors("ulong", np.uint64)
    float2, float3, float4, float8, float16 = _vectors("float", np.float32)
    double2, double3, double4, double8, double16 = _vectors("double", np.float64)
    void_ptr = AnyPointer
