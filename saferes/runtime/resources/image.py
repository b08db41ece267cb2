"""Images."""

from __future__ import annotations

from types import EllipsisType
from typing import Any, SupportsIndex

import numpy as np
from typing_extensions import TypeVar

from saferes.backends.images import Pixel, Sampler
from saferes.errors import ArgumentError
from saferes.runtime.host.arrays import as_array
from saferes.runtime.host.indexing import refusal, select
from saferes.runtime.memory.image_boxes import is_box
from saferes.runtime.memory.region import Region
from saferes.runtime.resources.device_data import DeviceData, view_of
from saferes.runtime.resources.event import After
from saferes.runtime.resources.image_formats import checked_format
from saferes.runtime.resources.stream import AnyStream

T = TypeVar("T", bound=np.generic, default=Any)
PixelIndex = slice | SupportsIndex | EllipsisType

DEFAULT_SAMPLER = Sampler()
ONLY_WHOLE = "only a whole image will do; pass that and the part's origin, or copy() the part"


class Image(DeviceData[T]):
    """Pixels that kernels read through a sampler. `shape` is in NumPy's order, channels last."""

    @property
    def channels(self) -> int:
        return pixel_of(self._record).channels

    @property
    def normalized(self) -> bool:
        """Whether kernels see its integers as floats, from 0 or -1 to 1."""
        return pixel_of(self._record).normalized

    def __getitem__(self, index: PixelIndex | tuple[PixelIndex, ...]) -> Image[T]:
        """A box of whole pixels, for uploads, downloads, fills and copies."""
        region = self._record
        region.require_live()
        offset, shape, strides = select(index, region.shape, region.byte_strides(), region)
        if not is_box(region.memory, region.address + offset, shape, strides):
            advice = "a part of an image has whole pixels and steps of 1; for more, download() it"
            raise refusal(region, index, f"{advice}, or copy_from() it into a buffer")
        view: Image[T] = view_of(Image, self, offset, region.element, shape, strides)
        return view

    def fill(self, value: Any, *, stream: AnyStream = None, after: After = None) -> None:
        """Set every pixel to `value`: one number, or one for each channel, as they are stored."""
        if self.normalized and (given := as_array(value)).dtype.kind == "f" and given.any():
            raise ArgumentError(
                f"fill() takes the integers that {self._record.describe()} stores, not what "
                f"kernels see; for 1.0, give {np.iinfo(self.dtype).max}"  # type: ignore[type-var]
            )
        super().fill(value, stream=stream, after=after)

    def copy(
        self, *, stream: AnyStream = None, after: After = None, name: str | None = None
    ) -> Image[T]:
        """A new image of the same scope, with the same contents."""
        region, pixel = self._record, pixel_of(self._record)
        region.require_live()
        image = checked_format(region.state, region.shape, pixel)
        twin: Image[T] = self._copy_as(Image, image, stream, after, name)
        return twin

    def texture(self, sampler: Sampler = DEFAULT_SAMPLER) -> ImageObject:
        """The argument for a `cudaTextureObject_t`. It keeps the image, and goes with it.

        On OpenCL it stands for a `__read_only` image, and for the `sampler_t` right after that.
        """
        if not isinstance(sampler, Sampler):
            raise ArgumentError(f"texture() takes a gpu.sampler(), not {type(sampler).__name__}")
        if sampler.filter == "linear" and not pixel_of(self._record).can_blend:
            raise ArgumentError(cannot_blend(self._record))
        return self._object(sampler)

    def surface(self) -> ImageObject:
        """As `texture`, for a `cudaSurfaceObject_t`, or an OpenCL image that is written."""
        return self._object(None)

    def _object(self, sampler: Sampler | None) -> ImageObject:
        region = self._record
        memory: Any = region.memory
        region.state.refuse_reentry()
        with region.state.lock:
            region.require_live()
            _require_whole(region)
            return ImageObject(self, sampler, memory.as_argument(sampler))

    def native(self, *, stream: AnyStream = None) -> Any:
        """Lend a `pyopencl.Image` or a `CUarray`, for work that is queued on `stream`."""
        _require_whole(self._record)
        return super().native(stream=stream)


class ImageObject:
    """A texture object, or without a sampler a surface object."""

    __slots__ = ("_handle", "_image", "_sampler")

    def __init__(self, image: Image[Any], sampler: Sampler | None, handle: int) -> None:
        self._image, self._sampler, self._handle = image, sampler, handle

    def __int__(self) -> int:
        """For another library's kernel, or a struct. Such uses are not followed."""
        self._image._record.require_live()
        return self._handle

    def __repr__(self) -> str:
        kind = "surface" if self._sampler is None else "texture"
        return f"a {kind} of {self._image._record.describe()}"


def pixel_of(region: Region) -> Pixel:
    assert region.image is not None
    return region.image.pixel


def is_whole(region: Region) -> bool:
    root: Any = region.root()
    return bool(region.shape == root.shape)


def _require_whole(region: Region) -> None:
    if not is_whole(region):
        raise ArgumentError(f"{region.describe()} is a part, and {ONLY_WHOLE}")


def as_floats(region: Region) -> str:
    """Advice for an image of plain integers."""
    is_short = region.element.itemsize <= 2
    return "make the image of float32" + ", or with normalized=True" * is_short


def cannot_blend(region: Region) -> str:
    return (
        f'{region.describe()} holds integers, which filter="linear" cannot blend; use '
        f'filter="nearest", or {as_floats(region)}'
    )
