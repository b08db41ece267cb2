"""Strides, in bytes. Where they may be None, that stands for C order without gaps."""

from __future__ import annotations

Strides = tuple[int, ...]


def dense_strides(shape: tuple[int, ...], itemsize: int) -> Strides:
    strides = [0] * len(shape)
    for axis in range(len(shape) - 1, -1, -1):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


def unless_dense(shape: tuple[int, ...], strides: Strides, itemsize: int) -> Strides | None:
    is_dense = True
    for axis in range(len(shape) - 1, -1, -1):
        length = shape[axis]
        if not length:
            return None
        is_dense = is_dense and (length == 1 or strides[axis] == itemsize)
        itemsize *= length
    return None if is_dense else strides


def bounds(shape: tuple[int, ...], strides: Strides, itemsize: int) -> tuple[int, int]:
    """Where its bytes begin and end, counted from the first element. It is not empty."""
    low, high = 0, itemsize
    for axis in range(len(shape)):
        distance = (shape[axis] - 1) * strides[axis]
        low, high = low + min(distance, 0), high + max(distance, 0)
    return low, high
