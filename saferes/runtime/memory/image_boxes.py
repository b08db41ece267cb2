"""Which pixels a view of an image has."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

from saferes.backends.images import ImageFormat, ImageSpan
from saferes.runtime.host.strides import Strides, dense_strides


def box_in(image: Any, offset: int, shape: tuple[int, ...], strides: Strides) -> ImageSpan:
    """The view is given as if the image were an array. It must pass `is_box`."""
    return ImageSpan(image, *_origin_and_sizes(image.format, offset, shape, strides))


@lru_cache(maxsize=256)
def _origin_and_sizes(
    image: ImageFormat, offset: int, shape: tuple[int, ...], strides: Strides
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    lengths = {stride: length for length, stride in zip(shape, strides, strict=True) if length > 1}
    origin, sizes = [0, 0, 0], [1, 1, 1]
    for axis, stride in enumerate(dense_strides(image.shape, image.pixel.nbytes)[::-1]):
        if (length := image.shape[-1 - axis]) > 1:
            origin[axis], sizes[axis] = offset // stride % length, lengths.get(stride, 1)
    return tuple(origin), tuple(sizes)


def is_box(image: Any, offset: int, shape: tuple[int, ...], strides: Strides) -> bool:
    """Whether it has whole pixels, in their order and with none left out between."""
    if 0 in shape:
        return True
    pixel = image.format.pixel
    nbytes = pixel.dtype.itemsize * math.prod(shape)
    has_all_channels = pixel.channels == 1 or (
        (pixel.channels, pixel.dtype.itemsize) in zip(shape, strides, strict=True)
    )
    return has_all_channels and box_in(image, offset, shape, strides).nbytes == nbytes
