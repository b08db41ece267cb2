"""The public names. Neither pyopencl nor cuda-python is loaded before a device is needed."""

import typing as _typing

from saferes.backends.discovery import devices
from saferes.backends.images import Sampler, sampler
from saferes.backends.protocol import Device
from saferes.errors import (
    ArgumentError,
    CleanupError,
    CompileError,
    DeviceError,
    Error,
    LayoutError,
    LeakError,
    LeakWarning,
    NoDeviceError,
    OutOfMemoryError,
    ReleasedError,
    UnsupportedError,
    UnwatchedWarning,
)
from saferes.leaks import Observation, no_leaks, observe, watch
from saferes.lifetime.handle import Handle
from saferes.lifetime.ledger import stats
from saferes.lifetime.owner import Owner, owner
from saferes.lifetime.pool import Pool
from saferes.lifetime.resource import Resource
from saferes.lifetime.stats import SiteStats, Stats
from saferes.native import compiled
from saferes.runtime.launch.graph import Graph
from saferes.runtime.launch.kernel import Kernel
from saferes.runtime.launch.local import local
from saferes.runtime.launch.program import Program
from saferes.runtime.launch.strided import strided
from saferes.runtime.resources.buffer import Buffer
from saferes.runtime.resources.device_struct import DeviceStruct
from saferes.runtime.resources.event import Event
from saferes.runtime.resources.image import Image, ImageObject
from saferes.runtime.resources.mirror import Mirror
from saferes.runtime.resources.param import Param
from saferes.runtime.resources.pinned import HostBuffer
from saferes.runtime.resources.stream import Stream
from saferes.runtime.resources.timer import Timer
from saferes.runtime.scopes.arena import Arena, Frame
from saferes.runtime.scopes.scope import Scope
from saferes.runtime.scopes.session import Session, session
from saferes.structs import (
    counted_by,
    declare,
    dtype,
    inline,
    length_of,
    row_lengths_of,
    struct,
    tag_of,
    union,
)
from saferes.structs import small_floats as _small_floats
from saferes.structs.scalars import (
    char2,
    char3,
    char4,
    char8,
    char16,
    double2,
    double3,
    double4,
    double8,
    double16,
    f16,
    f32,
    f64,
    float2,
    float3,
    float4,
    float8,
    float16,
    i8,
    i16,
    i32,
    i64,
    int2,
    int3,
    int4,
    int8,
    int16,
    long2,
    long3,
    long4,
    long8,
    long16,
    short2,
    short3,
    short4,
    short8,
    short16,
    u8,
    u16,
    u32,
    u64,
    uchar2,
    uchar3,
    uchar4,
    uchar8,
    uchar16,
    uint2,
    uint3,
    uint4,
    uint8,
    uint16,
    ulong2,
    ulong3,
    ulong4,
    ulong8,
    ulong16,
    ushort2,
    ushort3,
    ushort4,
    ushort8,
    ushort16,
    void_ptr,
)

__all__ = [
    "Arena",
    "ArgumentError",
    "Buffer",
    "CleanupError",
    "CompileError",
    "Device",
    "DeviceError",
    "DeviceStruct",
    "Error",
    "Event",
    "Frame",
    "Graph",
    "Handle",
    "HostBuffer",
    "Image",
    "ImageObject",
    "Kernel",
    "LayoutError",
    "LeakError",
    "LeakWarning",
    "Mirror",
    "NoDeviceError",
    "Observation",
    "OutOfMemoryError",
    "Owner",
    "Param",
    "Pool",
    "Program",
    "ReleasedError",
    "Resource",
    "Sampler",
    "Scope",
    "Session",
    "SiteStats",
    "Stats",
    "Stream",
    "Timer",
    "UnsupportedError",
    "UnwatchedWarning",
    "char2",
    "char3",
    "char4",
    "char8",
    "char16",
    "compiled",
    "counted_by",
    "declare",
    "devices",
    "double2",
    "double3",
    "double4",
    "double8",
    "double16",
    "dtype",
    "f16",
    "f32",
    "f64",
    "float2",
    "float3",
    "float4",
    "float8",
    "float16",
    "i8",
    "i16",
    "i32",
    "i64",
    "inline",
    "int2",
    "int3",
    "int4",
    "int8",
    "int16",
    "length_of",
    "local",
    "long2",
    "long3",
    "long4",
    "long8",
    "long16",
    "no_leaks",
    "observe",
    "owner",
    "row_lengths_of",
    "sampler",
    "session",
    "short2",
    "short3",
    "short4",
    "short8",
    "short16",
    "stats",
    "strided",
    "struct",
    "tag_of",
    "u8",
    "u16",
    "u32",
    "u64",
    "uchar2",
    "uchar3",
    "uchar4",
    "uchar8",
    "uchar16",
    "uint2",
    "uint3",
    "uint4",
    "uint8",
    "uint16",
    "ulong2",
    "ulong3",
    "ulong4",
    "ulong8",
    "ulong16",
    "union",
    "ushort2",
    "ushort3",
    "ushort4",
    "ushort8",
    "ushort16",
    "void_ptr",
    "watch",
]

# These need ml_dtypes, so they are loaded at first use, and `import *` leaves them out.
if _typing.TYPE_CHECKING:
    bf16: _typing.TypeAlias = float
    f8e4m3: _typing.TypeAlias = float
    f8e5m2: _typing.TypeAlias = float
else:

    def __getattr__(name):
        for dtype_name, public_name in _small_floats.PUBLIC_NAMES.items():
            if name == public_name:
                return globals().setdefault(name, _small_floats.small_float(dtype_name).type)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
