"""Images and samplers, as both backends take them."""

from __future__ import annotations

import math
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from saferes.backends.steps import Memory, Queue, Span, Step
from saferes.errors import ArgumentError

SamplerFilter = Literal["nearest", "linear"]
SamplerAddress = Literal["clamp_to_edge", "clamp", "repeat", "mirrored_repeat", "none"]
_TRUTHS = (bool, np.bool_)
_ADDRESS_MODES = {
    "clamp_to_edge": "the nearest pixel",
    "clamp": "zero",
    "repeat": "the image again",
    "mirrored_repeat": "its mirror image",
    "none": "anything",
}


@dataclass(frozen=True)
class Sampler:
    """How a kernel reads an image. It is a value: it belongs to no session, and has no release."""

    filter: SamplerFilter = "nearest"
    address: SamplerAddress = "clamp_to_edge"
    normalized: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.filter, str) or self.filter not in ("nearest", "linear"):
            raise ArgumentError(f'filter= is "nearest" or "linear", not {self.filter!r}')
        if not isinstance(self.address, str) or self.address not in _ADDRESS_MODES:
            modes = ", ".join(f'"{name}" for {what}' for name, what in _ADDRESS_MODES.items())
            raise ArgumentError(
                f"address= says what is read outside the image: {modes}; not {self.address!r}"
            )
        if not is_normalized(self.normalized) and self.address.endswith("repeat"):
            raise ArgumentError(
                f"address={self.address!r} needs coordinates from 0 to 1; give normalized=True, "
                'or use "clamp_to_edge" or "clamp"'
            )


def is_normalized(given: object) -> bool:
    """The user's `normalized=`, checked."""
    if not isinstance(given, _TRUTHS):
        raise ArgumentError(f"normalized= is True or False, not {given!r}")
    return bool(given)


def sampler(
    filter: SamplerFilter = "nearest",
    address: SamplerAddress = "clamp_to_edge",
    normalized: bool = False,
) -> Sampler:
    """The argument for a `sampler_t`, and for `image.texture()`.

    `address` says what is read outside the image, by OpenCL's names. With `normalized`,
    coordinates run from 0 to 1.
    """
    return Sampler(filter, address, normalized)


class Pixel(NamedTuple):
    dtype: np.dtype[Any]
    channels: int
    normalized: bool  # Kernels see its integers as floats, from 0 or -1 to 1.

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * self.channels

    @property
    def can_blend(self) -> bool:
        return self.normalized or self.dtype.kind == "f"


class ImageFormat(NamedTuple):
    pixel: Pixel
    shape: tuple[int, ...]  # In NumPy's order, without the channels.

    @property
    def nbytes(self) -> int:
        return self.pixel.nbytes * math.prod(self.shape)

    @property
    def may_end_in_channels(self) -> bool:
        """Whether its last axis looks like channels for which `channels=` was left out."""
        return self.pixel.channels == 1 and len(self.shape) > 1 and self.shape[-1] in (2, 3, 4)

    @property
    def sizes(self) -> tuple[int, ...]:
        """As drivers take them: x first, and 0 for the axes that it lacks."""
        return (*self.shape[::-1], 0, 0)[:3]


class ImageLimits(NamedTuple):
    """What a device offers for images of some number of dimensions."""

    pixels: Collection[Pixel]
    shape: tuple[int, ...]


class ImageMemory(Memory):
    """It has no address. What is made for it is freed with it."""

    def __init__(self, image_format: ImageFormat, handle: Any) -> None:
        super().__init__(0, image_format.nbytes, handle)
        self.format = image_format

    def as_argument(self, sampler: Sampler | None = None) -> int:
        """On CUDA a texture object, or without a sampler a surface object. On OpenCL, itself."""
        raise NotImplementedError

    def lend(self) -> AbstractContextManager[Any]:
        raise NotImplementedError


class ImageSpan(Span):
    """A box of pixels. `origin` and `sizes` have three numbers each, x first."""

    memory: ImageMemory

    def __init__(self, image: ImageMemory, origin: tuple[int, ...], sizes: tuple[int, ...]) -> None:
        self.row_bytes = image.format.pixel.nbytes * sizes[0]
        super().__init__(image, 0, self.row_bytes * sizes[1] * sizes[2])
        self.origin = origin
        self.sizes = sizes

    def chunk(self, offset: int, most: int) -> ImageSpan:
        """Whole layers, or else whole rows of one."""
        (x, y, z), (width, height, depth) = self.origin, self.sizes
        layer, row = divmod(offset // self.row_bytes, height)
        rows = max(1, most // self.row_bytes)
        sizes = (width, min(rows, height - row), min(max(1, rows // height), depth - layer))
        return ImageSpan(self.memory, (x, y + row, z + layer), sizes)

    def copy_with_host(self, host_address: int, upwards: bool) -> Step:
        return ImageCopy(self, host_address) if upwards else ImageCopy(host_address, self)


class ImageCopy(Step):
    def __init__(self, target: Span | int, source: Span | int) -> None:
        self.target = target
        self.source = source

    def run(self, queue: Queue) -> None:
        queue.copy_image(self.target, self.source)


def box_of(target: Span | int, source: Span | int) -> ImageSpan:
    """The side of an image copy that gives its sizes."""
    box = target if isinstance(target, ImageSpan) else source
    assert isinstance(box, ImageSpan)
    return box
