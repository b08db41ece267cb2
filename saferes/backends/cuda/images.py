"""CUDA arrays, with their texture and surface objects."""

from __future__ import annotations

import contextlib
import functools
import struct
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from cuda.bindings import driver

from saferes.backends.cuda.api import CudaApi, device_attribute
from saferes.backends.images import (
    ImageFormat,
    ImageLimits,
    ImageMemory,
    ImageSpan,
    Pixel,
    Sampler,
    box_of,
)
from saferes.backends.owned import Owned
from saferes.backends.steps import Span

_FORMATS = {
    "u1": "UNSIGNED_INT8",
    "u2": "UNSIGNED_INT16",
    "u4": "UNSIGNED_INT32",
    "i1": "SIGNED_INT8",
    "i2": "SIGNED_INT16",
    "i4": "SIGNED_INT32",
    "f2": "HALF",
    "f4": "FLOAT",
}
_PIXELS = [
    Pixel(np.dtype(code), channels, normalized)
    for code in _FORMATS
    for channels in (1, 2, 4)
    for normalized in (False, True)
    if not normalized or code in ("u1", "u2", "i1", "i2")
]
_COPY = struct.Struct("<25Q")
_HOST, _ARRAY, _UNIFIED = 1, 3, 4
_USES = ("TEXTURE", "SURFACE")
_ADDRESS_MODES = {
    "clamp_to_edge": "CLAMP",
    "clamp": "BORDER",
    "repeat": "WRAP",
    "mirrored_repeat": "MIRROR",
    "none": "CLAMP",
}


@functools.cache
def limits_of(ordinal: int, axes: int) -> ImageLimits:
    """Every image can be a texture and a surface, so it has the limits of both."""
    shape = [
        min(device_attribute(f"MAXIMUM_{use}{axes}D_{axis}", ordinal) for use in _USES)
        for axis in ("DEPTH", "HEIGHT", "WIDTH")[-axes:]
    ]
    return ImageLimits(_PIXELS, tuple(shape))


class CudaImage(ImageMemory):
    def __init__(self, api: CudaApi, image_format: ImageFormat) -> None:
        wanted, pixel = driver.CUDA_ARRAY3D_DESCRIPTOR(), image_format.pixel
        wanted.Width, wanted.Height, wanted.Depth = image_format.sizes
        name = _FORMATS[pixel.dtype.str[1:]]
        wanted.Format = getattr(driver.CUarray_format, f"CU_AD_FORMAT_{name}")
        wanted.NumChannels, wanted.Flags = pixel.channels, driver.CUDA_ARRAY3D_SURFACE_LDST
        super().__init__(image_format, api.create("cuArray3DCreate", "cuArrayDestroy", wanted))
        self.array = int(self.handle.slot[0][1])
        self._api = api
        self._objects: dict[Sampler | None, Owned] = {}

    def objects(self) -> list[Owned]:
        """In the order in which they must go."""
        return [*self._objects.values(), self.handle]

    def as_argument(self, sampler: Sampler | None = None) -> int:
        if sampler not in self._objects:
            self._objects[sampler] = self._new_object(sampler)
        return int(self._objects[sampler].slot[0][1])

    def _new_object(self, sampler: Sampler | None) -> Owned:
        resource = driver.CUDA_RESOURCE_DESC()
        resource.resType = driver.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
        resource.res.array.hArray = driver.CUarray(self.array)
        if sampler is None:
            return self._api.create("cuSurfObjectCreate", "cuSurfObjectDestroy", resource)
        reading = driver.CUDA_TEXTURE_DESC()
        mode = f"CU_TR_ADDRESS_MODE_{_ADDRESS_MODES[sampler.address]}"
        # Along an axis that it lacks, a border would be blended into every pixel.
        modes = [mode if size else "CU_TR_ADDRESS_MODE_CLAMP" for size in self.format.sizes]
        reading.addressMode = [getattr(driver.CUaddress_mode, each) for each in modes]
        reading.filterMode = driver.CUfilter_mode(int(sampler.filter == "linear"))
        reading.flags = 0 if self.format.pixel.can_blend else driver.CU_TRSF_READ_AS_INTEGER
        reading.flags |= driver.CU_TRSF_NORMALIZED_COORDINATES if sampler.normalized else 0
        return self._api.create("cuTexObjectCreate", "cuTexObjectDestroy", resource, reading, None)

    def lend(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext(driver.CUarray(self.array))


def copy_parameters(target: Span | int, source: Span | int) -> bytes:
    """A `CUDA_MEMCPY3D`, for an image copy or for any copy in a graph."""
    if type(target) is Span and type(source) is Span:
        sizes, pitches = (target.nbytes, 1, 1), (0, 0)  # A pitch could not be over 2 GiB.
    else:
        box = box_of(target, source)
        sizes = box.row_bytes, box.sizes[1], box.sizes[2]
        pitches = sizes[:2]
    return _COPY.pack(*_side(source), *pitches, *_side(target), *pitches, *sizes)


def _side(place: Any) -> tuple[int, ...]:
    """Its x, y, z and level, its kind, and then its address as each kind has it."""
    if isinstance(place, ImageSpan):
        x, y, z = place.origin
        image: Any = place.memory
        return x * image.format.pixel.nbytes, y, z, 0, _ARRAY, 0, 0, image.array, 0
    if isinstance(place, Span):
        return 0, 0, 0, 0, _UNIFIED, 0, place.address, 0, 0
    return 0, 0, 0, 0, _HOST, place, 0, 0, 0
