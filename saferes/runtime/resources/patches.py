"""Writing many small parts of a region at once."""

from __future__ import annotations

from itertools import groupby
from typing import Any

import numpy as np

from saferes.backends.steps import Copy, HostCopy, Step
from saferes.native.raw_memory import address_of
from saferes.runtime.memory import transfer
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.resources.moves import new_spare
from saferes.structs.block import LARGE_BYTES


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
