"""Struct types and values for the tests that need no device."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from saferes.structs import DeviceArray, inline, length_of, row_lengths_of, struct
from saferes.structs.scalars import f32, float3, i8, i32, u8, u64


@struct
class Grid:
    n: i32 = length_of("cells")
    cells: NDArray[np.float32]
    finer: Grid | None = None


@struct
class Node:
    left: Node | None = None
    right: Node | None = None
    value: i32 = 0


@struct
class Ragged:
    n: i32 = length_of("rows")
    rows: list[NDArray[np.float32]]
    widths: NDArray[np.uint8] = row_lengths_of("rows")


@struct
class Mixed:
    flag: bool = False
    small: i8 = 0
    real: f32 = 0.0
    z: np.complex64 = 0j
    at: float3 = (0.0, 0.0, 0.0)
    matrix: NDArray[np.float32] = inline(2, 2)
    name: str = ""
    blob: bytes = b""
    ids: NDArray[np.uint64] | None = None
    count: u8 = length_of("ids")
    points: list[float3] | None = None
    grids: list[Grid] | None = None


@struct
class Outside:
    front: DeviceArray[np.float32] | None
    back: DeviceArray[np.float32] | None = None
    n: u64 = length_of("front")


class FakeBuffer(DeviceArray):
    contiguous = True

    def __init__(self, address, size, dtype=np.float32):
        self._address, self.size, self.shape, self.dtype = address, size, (size,), np.dtype(dtype)


def floats(*numbers):
    return np.array(numbers, np.float32)


def two_grids():
    return Grid(cells=floats(1, 2, 3), finer=Grid(cells=floats(4, 5)))
