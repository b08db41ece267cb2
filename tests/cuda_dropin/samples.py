"""One object of each kind: how to make it, how the program frees it, and how it is counted."""

from collections.abc import Callable
from typing import NamedTuple

from cuda.bindings import driver, runtime

from tests.cuda_dropin.rig import PTX, ok


class Sample(NamedTuple):
    create: str
    arguments: Callable  # Of the rig.
    destroy: str
    kind: str
    nbytes: int = 0

    def prepared(self, rig):
        """This sample with what it depends on already made, in the current scope."""
        return self._replace(arguments=_given(*self.arguments(rig)))

    def make(self, rig):
        made = ok(function(rig, self.create)(*self.arguments(rig)))
        return made[0] if isinstance(made, tuple) else getattr(made, "ptr", made)

    def free(self, rig, handle):
        stream = [0] * self.destroy.endswith("Async")
        return function(rig, self.destroy)(handle, *stream)


def function(rig, name):
    return getattr(rig.runtime if name.startswith("cuda") else rig.driver, name)


def filled(struct, **fields):
    for name, value in fields.items():
        setattr(struct, name, value)
    return struct


def floats(descriptor=driver.CUDA_ARRAY_DESCRIPTOR, **fields):
    """16 by 8 of them."""
    element = driver.CUarray_format.CU_AD_FORMAT_FLOAT
    return filled(descriptor(), Width=16, Height=8, NumChannels=1, Format=element, **fields)


def channels():
    kind = runtime.cudaChannelFormatKind.cudaChannelFormatKindFloat
    return filled(runtime.cudaChannelFormatDesc(), x=32, f=kind)


def array_resource(rig):
    surface_access = 2
    array = ok(rig.driver.cuArray3DCreate(floats(_SOLID, Flags=surface_access)))
    resource = driver.CUDA_RESOURCE_DESC()
    resource.resType = driver.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
    resource.res.array.hArray = array
    return resource


def _runtime_texture(rig):
    resource = runtime.cudaResourceDesc()
    resource.resType = runtime.cudaResourceType.cudaResourceTypeArray
    resource.res.array.array = int(ok(rig.runtime.cudaMallocArray(channels(), 16, 8, 0)))
    return resource, runtime.cudaTextureDesc(), None


def on_device(properties, field):
    setattr(properties, field, driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED)
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    return properties


def _pool_properties(rig):
    return (on_device(driver.CUmemPoolProps(), "allocType"),)


def _from_pool(rig):
    return 1000, ok(rig.driver.cuMemPoolCreate(*_pool_properties(rig))), 0


def _graph(rig):
    return ok(rig.driver.cuGraphCreate(0))


def _given(*arguments):
    return lambda rig: arguments


_SOLID = driver.CUDA_ARRAY3D_DESCRIPTOR
_extent = runtime.make_cudaExtent

# Where both APIs have the calls, one makes the object and the other frees it.
SAMPLES = [
    Sample("cuMemAlloc", _given(1000), "cudaFree", "buffer", 1000),
    Sample("cudaMalloc", _given(1000), "cuMemFree", "buffer", 1000),
    Sample("cuMemAllocManaged", _given(1000, 1), "cuMemFree", "buffer", 1000),
    Sample("cuMemAllocPitch", _given(100, 8, 4), "cudaFree", "buffer", 4096),
    Sample("cudaMallocPitch", _given(100, 8), "cuMemFree", "buffer", 4096),
    Sample("cudaMalloc3D", _given(_extent(100, 4, 2)), "cudaFree", "buffer", 4096),
    Sample("cuMemAllocAsync", _given(1000, 0), "cudaFreeAsync", "buffer", 1000),
    Sample("cudaMallocAsync", _given(1000, 0), "cuMemFreeAsync", "buffer", 1000),
    Sample("cuMemAllocFromPoolAsync", _from_pool, "cuMemFree", "buffer", 1000),
    Sample("cuMemAllocHost", _given(1000), "cudaFreeHost", "pinned", 1000),
    Sample("cudaMallocHost", _given(1000), "cuMemFreeHost", "pinned", 1000),
    Sample("cuMemPoolCreate", _pool_properties, "cudaMemPoolDestroy", "pool"),
    Sample("cuArrayCreate", _given(floats()), "cuArrayDestroy", "array", 512),
    Sample("cuArray3DCreate", _given(floats(_SOLID, Depth=2)), "cuArrayDestroy", "array", 1024),
    Sample("cudaMallocArray", _given(channels(), 16, 8, 0), "cudaFreeArray", "array", 512),
    Sample(
        "cudaMalloc3DArray",
        _given(channels(), _extent(16, 8, 2), 0),
        "cudaFreeArray",
        "array",
        1024,
    ),
    Sample(
        "cuMipmappedArrayCreate", _given(floats(_SOLID), 2), "cuMipmappedArrayDestroy", "array", 640
    ),
    Sample(
        "cudaMallocMipmappedArray",
        _given(channels(), _extent(16, 8, 0), 2, 0),
        "cudaFreeMipmappedArray",
        "array",
        640,
    ),
    Sample(
        "cuTexObjectCreate",
        lambda rig: (array_resource(rig), driver.CUDA_TEXTURE_DESC(), None),
        "cuTexObjectDestroy",
        "texture",
    ),
    Sample("cudaCreateTextureObject", _runtime_texture, "cudaDestroyTextureObject", "texture"),
    Sample(
        "cuSurfObjectCreate", lambda rig: (array_resource(rig),), "cuSurfObjectDestroy", "surface"
    ),
    Sample("cuEventCreate", _given(0), "cudaEventDestroy", "event"),
    Sample("cudaEventCreate", _given(), "cuEventDestroy", "event"),
    Sample("cuStreamCreate", _given(0), "cudaStreamDestroy", "stream"),
    Sample("cudaStreamCreate", _given(), "cuStreamDestroy", "stream"),
    Sample("cuModuleLoadData", _given(PTX), "cuModuleUnload", "module"),
    Sample("cuLibraryLoadData", _given(PTX, [], [], 0, [], [], 0), "cuLibraryUnload", "library"),
    Sample("cuLinkCreate", _given(0, [], []), "cuLinkDestroy", "linker"),
    Sample("cuGraphCreate", _given(0), "cudaGraphDestroy", "graph"),
    Sample("cudaGraphCreate", _given(0), "cuGraphDestroy", "graph"),
    Sample("cuGraphClone", lambda rig: (_graph(rig),), "cuGraphDestroy", "graph"),
    Sample("cuGraphInstantiate", lambda rig: (_graph(rig), 0), "cudaGraphExecDestroy", "graph"),
]
