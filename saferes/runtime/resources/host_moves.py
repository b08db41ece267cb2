"""Copies between host arrays and any region. Strided views are packed on the device."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes.errors import OutOfMemoryError
from saferes.runtime.host.strides import unless_dense
from saferes.runtime.memory import transfer
from saferes.runtime.memory.region import Region, new_view
from saferes.runtime.memory.strided_copy import MAX_RUNS
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.resources.moves import new_moves

_MAX_PACKED_BYTES = 64 << 20
_FEW_BYTES = 64 << 10


def write_array(region: Region, array: NDArray[Any], stream: Progress, after: Points) -> None:
    """`array` is contiguous, and holds the same. It may change as soon as this returns."""
    if not region.is_strided():
        transfer.write(region.state, stream, region.span(), array, [region], after)
        return
    for part, data in _in_parts(region, array.reshape(region.shape)):
        unpacking = new_moves(stream, None, region)
        spare = unpacking.spare_like(part)
        unpacking.copy(part, spare)
        transfer.write(region.state, stream, spare.span(), data, [spare], None)
        region.state.submit(stream, unpacking, after)


def read_array(region: Region, array: NDArray[Any], stream: Progress, after: Points) -> None:
    """`array` is contiguous, and holds the same."""
    state = region.state
    if not region.is_strided():
        transfer.read(state, stream, region.span(), array, [region], after)
        return
    array = array.reshape(region.shape)
    if state.backend.device.has_compiler and not state.busy_here() and state.root.ended is None:
        with contextlib.suppress(OutOfMemoryError):
            _read_packed(region, array, stream, after)
            return
    _read_with_gaps(region, array, stream, after)


def _read_packed(region: Region, array: NDArray[Any], stream: Progress, after: Points) -> None:
    for part, data in _in_parts(region, array):
        packing = new_moves(stream, region, None)
        spare = packing.spare_like(part)
        packing.copy(spare, part)
        region.state.submit(stream, packing, after)
        transfer.read(region.state, stream, spare.span(), data, [spare], None)


def _read_with_gaps(region: Region, array: NDArray[Any], stream: Progress, after: Points) -> None:
    """For where nothing can be packed: a handler, an ending session, no room, or no compiler."""
    extent = region.extent()
    data, first = np.empty(extent.nbytes, np.uint8), region.address - extent.address
    transfer.read(region.state, stream, extent, data, [region], after)
    array[...] = np.ndarray(array.shape, array.dtype, data, first, region.strides)


def _in_parts(region: Region, array: NDArray[Any]) -> list[tuple[Region, NDArray[Any]]]:
    """So that a large view needs little scratch memory."""
    limit = region.state.device_memory.limit
    most = (
        _MAX_PACKED_BYTES if limit is None else min(_MAX_PACKED_BYTES, max(limit // 16, _FEW_BYTES))
    )
    if not region.state.backend.device.has_compiler:
        most = min(most, MAX_RUNS * region.element.itemsize)
    if region.span_bytes <= most or array.size == 1:
        return [(region, array)]
    strides, element, parts = region.byte_strides(), region.element, []
    rows = most // (region.span_bytes // len(array))
    for start in range(0, len(array), rows or 1):
        data = array[start : start + rows] if rows else array[start, ...]
        steps = unless_dense(data.shape, strides if rows else strides[1:], element.itemsize)
        parts += _in_parts(new_view(region, start * strides[0], element, data.shape, steps), data)
    return parts
