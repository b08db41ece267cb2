"""Uploads, downloads, device copies and fills of a region, with their checks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from saferes.errors import ArgumentError
from saferes.runtime.host.arrays import array_for, element_bytes
from saferes.runtime.memory.region import Region
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.resources.base import require_in
from saferes.runtime.resources.crossing import copy_across
from saferes.runtime.resources.event import After, Event, new_event, points_of
from saferes.runtime.resources.host_moves import read_array, write_array
from saferes.runtime.resources.moves import new_moves
from saferes.runtime.resources.pinned import HostBuffer
from saferes.runtime.resources.stream import AnyStream, progress_of

_new_array = np.empty


def upload(region: Region, host: Any, stream: AnyStream, after: After, wait: bool) -> Event | None:
    state = region.state
    _require_writable(region)
    state.refuse_while_recording("an upload")
    progress, points = progress_of(state, stream, region.home), points_of(state, after)
    if isinstance(host, HostBuffer) or not wait:
        return copy_pinned(region, host, True, progress, points, wait)
    array = array_for(host, region.element.dtype)
    region.require_match("the host data", array.shape, array.dtype)
    write_array(region, array, progress, points)
    return None


def download(region: Region, out: Any, stream: AnyStream, after: After, wait: bool) -> Any:
    state, dtype = region.state, region.element.dtype
    region.require_live()
    state.refuse_while_recording("a download")
    progress, points = progress_of(state, stream, region.home), points_of(state, after)
    if isinstance(out, HostBuffer) or not wait:
        return copy_pinned(region, out, False, progress, points, wait) or out.array
    if out is not None:
        if not isinstance(out, ndarray) or not out.flags.writeable:
            raise ArgumentError("out= must be a writable NumPy array, or a pinned buffer")
        region.require_match("out=", out.shape, out.dtype)
    direct = out is not None and out.flags.c_contiguous and out.dtype == dtype
    array: NDArray[Any] = np.asarray(out) if direct else _new_array(region.shape, dtype)
    read_array(region, array, progress, points)
    if out is not None and not direct:
        out[...] = array.reshape(out.shape)
    return array if out is None else out


def copy_pinned(
    region: Region, host: object, upwards: bool, stream: Progress, after: Points, wait: bool
) -> Event | None:
    state = region.state
    if not isinstance(host, HostBuffer):
        raise ArgumentError(f"wait=False needs a buffer from s.pinned(), not {type(host).__name__}")
    pinned = host._record
    require_in(pinned, state)
    region.require_match(pinned, pinned.shape, pinned.element.dtype)
    source, target = (pinned, region) if upwards else (region, pinned)
    operation = new_moves(stream, source, target)
    packed = operation.spare_like(region) if region.is_strided() else region
    if packed is not region and not upwards:
        operation.copy(packed, region)
    if region.span_bytes:
        operation.steps.append(packed.span().copy_with_host(pinned.address, upwards))
    if packed is not region and upwards:
        operation.copy(region, packed)
    if not wait:
        return new_event(state, stream, operation, after, state.root, None)
    state.wait(stream, state.submit(stream, operation, after))
    return None


def copy(region: Region, source: Region, stream: AnyStream, after: After) -> None:
    state = region.state
    _require_writable(region)
    source.require_live()
    region.require_match(source, source.shape, source.element.dtype)
    progress, points = progress_of(state, stream, region.home), points_of(state, after)
    if source.state is not state:
        copy_across(region, source, progress, points)
        return
    moves = new_moves(progress, source, region)
    moves.copy(region, source)
    state.run(progress, moves, points)


def fill(region: Region, value: Any, stream: AnyStream, after: After) -> None:
    state = region.state
    _require_writable(region)
    element = element_bytes(value, region.element, region.shape)
    fill_with(region, element, progress_of(state, stream, region.home), points_of(state, after))


def fill_with(region: Region, element: bytes, stream: Progress, after: Points) -> None:
    moves = new_moves(stream, None, region)
    moves.fill(region, element)
    region.state.run(stream, moves, after)


def _require_writable(region: Region) -> None:
    region.require_live()
    if region.read_only:
        raise ArgumentError(f"{region.describe()} wraps read-only memory")
