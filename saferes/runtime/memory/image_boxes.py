"""Which pixels a view of an image has."""

from __future__ import annotations

import math
from typing import Any

from saferes.backends.images import ImageSpan
from saferes.runtime.host.strides import Strides, dense_strides


def box_in(image: Any, offset: int, shape: tuple[int, ...], strides: Strides) -> ImageSpan:
    """The view is given as if the image were an array. It must pass `is_box`."""
    whole, pixel = image.format.shape, image.format.pixel
    lengths = {stride: length for length, stride in zip(shape, strides, strict=True) if length > 1}
    origin, sizes = [0, 0, 0], [1, 1, 1]
    for axis, stride in enumerate(dense_strides(whole, pixel.nbytes)[::-1]):
        if (length := whole[-1 - axis]) > 1:
            origin[axis], sizes[axis] = offset // stride % length, lengths.get(stride, 1)
    return ImageSpan(image, tuple(origin), tuple(sizes))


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
