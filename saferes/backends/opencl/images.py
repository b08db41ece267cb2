"""OpenCL images and samplers."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager
from ctypes import byref, c_size_t, c_uint
from typing import Any

import numpy as np
import pyopencl as cl

from saferes.backends.images import (
    ImageFormat,
    ImageLimits,
    ImageMemory,
    ImageSpan,
    Pixel,
    Sampler,
    box_of,
)
from saferes.backends.opencl.api import POCL, OpenCLApi, own_errors, platform_of
from saferes.backends.opencl.memory import Memories, Objects, lent
from saferes.backends.owned import Owned
from saferes.backends.steps import Span

_ORDERS = {1: cl.channel_order.R, 2: cl.channel_order.RG, 4: cl.channel_order.RGBA}
_TYPES = {
    ("u1", False): cl.channel_type.UNSIGNED_INT8,
    ("u2", False): cl.channel_type.UNSIGNED_INT16,
    ("u4", False): cl.channel_type.UNSIGNED_INT32,
    ("i1", False): cl.channel_type.SIGNED_INT8,
    ("i2", False): cl.channel_type.SIGNED_INT16,
    ("i4", False): cl.channel_type.SIGNED_INT32,
    ("f2", False): cl.channel_type.HALF_FLOAT,
    ("f4", False): cl.channel_type.FLOAT,
    ("u1", True): cl.channel_type.UNORM_INT8,
    ("u2", True): cl.channel_type.UNORM_INT16,
    ("i1", True): cl.channel_type.SNORM_INT8,
    ("i2", True): cl.channel_type.SNORM_INT16,
}
_CODES = {
    Pixel(np.dtype(code), channels, normalized): (order, channel_type)
    for (code, normalized), channel_type in _TYPES.items()
    for channels, order in _ORDERS.items()
}
_KINDS = {axes: getattr(cl.mem_object_type, f"IMAGE{axes}D") for axes in (1, 2, 3)}
_ACCESS = cl.mem_flags.READ_WRITE
_Three = c_size_t * 3


class _ImageDescription(ctypes.Structure):
    _fields_ = (("kind", c_uint), ("sizes", _Three), ("unused", c_size_t * 6))


class OpenCLImage(ImageMemory):
    def as_argument(self, sampler: Sampler | None = None) -> int:
        handle: int = self.handle.main.slot[0]
        return handle

    def lend(self) -> AbstractContextManager[Any]:
        return lent(self.as_argument())


class OpenCLImages:
    """Those of one backend."""

    def __init__(self, api: OpenCLApi, device: int) -> None:
        self._api = api
        self._device = device
        self._limits: dict[int, ImageLimits] = {}
        self._samplers: dict[Sampler, Owned] = {}

    def limits(self, axes: int) -> ImageLimits:
        if axes not in self._limits:
            self._limits[axes] = ImageLimits(self._pixels(axes), self._largest(axes))
        return self._limits[axes]

    def _pixels(self, axes: int) -> list[Pixel]:
        question = ("clGetSupportedImageFormats", self._api.context, _ACCESS, _KINDS[axes])
        count = c_uint()
        self._api.call(*question, 0, None, byref(count))
        formats = (c_uint * 2 * count.value)()
        if count.value:
            self._api.call(*question, count, formats, None)
        offered = set(map(tuple, formats))
        if platform_of(self._device) == POCL:
            # PoCL lists it, but its kernels read every such pixel as 234 and write none.
            offered.discard((cl.channel_order.R, cl.channel_type.HALF_FLOAT))
        return [pixel for pixel, code in _CODES.items() if code in offered]

    @own_errors()
    def _largest(self, axes: int) -> tuple[int, ...]:
        device, family = cl.Device.from_int_ptr(self._device), f"image{max(2, axes)}d_max"
        names = ("depth", "height", "width")[-axes:]
        return tuple([getattr(device, f"{family}_{name}") for name in names])

    def allocate(self, image_format: ImageFormat) -> OpenCLImage | None:
        api, code = self._api, (c_uint * 2)(*_CODES[image_format.pixel])
        wanted = _ImageDescription(_KINDS[len(image_format.shape)], image_format.sizes)
        arguments = (api.context, _ACCESS, code, byref(wanted), None)
        owned = api.allocate("clCreateImage", "clReleaseMemObject", *arguments)
        return OpenCLImage(image_format, Objects(owned)) if owned else None

    def sampler(self, sampler: Sampler) -> int:
        if (owned := self._samplers.get(sampler)) is None:
            address = getattr(cl.addressing_mode, sampler.address.upper())
            blending = getattr(cl.filter_mode, sampler.filter.upper())
            arguments = (self._api.context, bool(sampler.normalized), address, blending)
            owned = self._api.create("clCreateSampler", "clReleaseSampler", *arguments)
            self._samplers[sampler] = owned
        handle: int = owned.slot[0]
        return handle


def image_commands(
    memories: Memories, target: Span | int, source: Span | int, most: int
) -> Iterator[tuple[Any, ...]]:
    """The calls that copy, with their arguments between the queue and the events.

    One with memory takes `most` bytes at most, and starts less far into its buffer object.
    """
    box = box_of(target, source)
    image, other, done = box.memory.as_argument(), source if box is target else target, 0
    if isinstance(other, ImageSpan):
        places = _Three(*other.origin), _Three(*box.origin), _Three(*box.sizes)
        yield "clEnqueueCopyImage", other.memory.as_argument(), image, *places
        return
    while done < box.nbytes:
        band = box.chunk(done, most)
        place = _Three(*band.origin), _Three(*band.sizes)
        if isinstance(other, int):
            name = "clEnqueueWriteImage" if box is target else "clEnqueueReadImage"
            yield name, image, 0, *place, 0, 0, other + done
        else:
            start = other.address - other.memory.address + done
            buffer, offset = memories.window(other.memory, start, band.nbytes, most), start % most
            if box is target:
                yield "clEnqueueCopyBufferToImage", buffer, image, offset, *place
            else:
                yield "clEnqueueCopyImageToBuffer", image, buffer, *place, offset
        done += band.nbytes
