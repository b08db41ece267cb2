"""Uploads, downloads, device copies and fills of a region, with their checks."""

from __future__ import annotations

from itertools import groupby
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from saferes.backends.steps import Copy, HostCopy, Span, Step
from saferes.errors import ArgumentError
from saferes.native.raw_memory import address_of
from saferes.runtime.host.arrays import array_for, element_bytes
from saferes.runtime.memory import transfer
from saferes.runtime.memory.allocation import Allocation
from saferes.runtime.memory.fills import fill_steps
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.resources.base import SessionResource, new_handle, require_in
from saferes.runtime.resources.event import After, Event, new_event, points_of
from saferes.runtime.resources.pinned import HostBuffer
from saferes.runtime.resources.stream import AnyStream, progress_of
from saferes.structs.block import LARGE_BYTES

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
    transfer.write(state, progress, region.span(), array, [region], points)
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
    transfer.read(state, progress, region.span(), array, [region], points)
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
    steps: list[Step] = [HostCopy(region.span(), pinned.address, upwards)]
    source, target = (pinned, region) if upwards else (region, pinned)
    operation = Operation(steps if region.span_bytes else [], [source], [target])
    if not wait:
        return new_event(state, stream, operation, after, state.root, None)
    state.wait(stream, state.submit(stream, operation, after))
    return None


def copy(region: Region, source: Region, stream: AnyStream, after: After) -> None:
    state = region.state
    _require_writable(region)
    require_in(source, state)
    region.require_match(source, source.shape, source.element.dtype)
    progress, points = progress_of(state, stream, region.home), points_of(state, after)
    to, origin = region.span(), source.span()
    operation = Operation([Copy(to, origin)] if to.nbytes else [], [source], [region])
    if _overlap(to, origin):
        spare, _keeper = new_spare(state, to.nbytes, progress)
        operation.steps = [Copy(spare.span(), origin), Copy(to, spare.span())]
        operation.writes.append(spare)
    state.run(progress, operation, points)


def new_spare(state: SessionState, nbytes: int, stream: Progress) -> tuple[Region, object]:
    """Scratch memory, and what keeps it: the caller for its call, and a graph for longer."""
    spare = Allocation.__new__(Allocation)
    spare.set_up(state, "", state.elements.bytes, (nbytes,))
    spare.allocate(state.device_memory, state.root, None, stream)
    return spare, new_handle(SessionResource, spare, True)


def write_parts(
    region: Region, parts: list[tuple[int, Any]], stream: Progress, after: Points
) -> None:
    """Write bytes or arrays at these offsets, in order, as one operation: all of them or none."""
    state, whole, total = region.state, region.span(), 0
    for _, data in parts:
        total += len(data)
    steps: list[Step] = []
    if total <= state.snapshot_limit:
        snapshot = b"".join([data for _, data in parts])
        source = address_of(snapshot)
        for offset, data in parts:
            steps.append(HostCopy(whole.part(offset, len(data)), source, True))
            source += len(data)
        operation = Operation(steps, [], [region])
        operation.host, operation.host_bytes = snapshot, total
        operation.marks = len(state.open_streams) > 1
        state.submit(stream, operation, after)
        return
    spare, _keeper = spare_with([data for _, data in parts], state, stream)
    at = 0
    for offset, data in parts:
        steps.append(Copy(whole.part(offset, len(data)), spare.span().part(at, len(data))))
        at += len(data)
    state.submit(stream, Operation(steps, [spare], [region]), after)


def spare_with(chunks: list[Any], state: SessionState, stream: Progress) -> tuple[Region, object]:
    """`new_spare`, with these bytes and arrays of bytes end to end in it."""
    spare, keeper = new_spare(state, sum(map(len, chunks)), stream)
    at = 0
    for is_small, group in groupby(chunks, _is_small):
        for data in [b"".join(group)] if is_small else list(group):
            array = np.frombuffer(data, np.uint8)
            transfer.write(state, stream, spare.span().part(at, len(array)), array, [spare], None)
            at += len(array)
    return spare, keeper


def _is_small(data: Any) -> bool:
    return len(data) < LARGE_BYTES


def _overlap(first: Span, second: Span) -> bool:
    # Wrapping can give one range two `Memory` objects, but never two addresses.
    if first.memory is not second.memory and not (first.memory.address and second.memory.address):
        return False
    distance = max(first.address, second.address) - min(first.address, second.address)
    return distance < first.nbytes


def fill(region: Region, value: Any, stream: AnyStream, after: After) -> None:
    state = region.state
    _require_writable(region)
    element = element_bytes(value, region.element, region.shape)
    fill_with(region, element, progress_of(state, stream, region.home), points_of(state, after))


def fill_with(region: Region, element: bytes, stream: Progress, after: Points) -> None:
    steps = fill_steps(region.span(), element, region.state.max_pattern)
    region.state.run(stream, Operation(steps, [], [region]), after)


def _require_writable(region: Region) -> None:
    region.require_live()
    if region.read_only:
        raise ArgumentError(f"{region.describe()} wraps read-only memory")
