"""Copies from one session to another."""

from __future__ import annotations

import numpy as np

from saferes.runtime.memory.region import Region
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.resources.host_moves import read_array, write_array
from saferes.runtime.resources.moves import new_moves


def copy_across(target: Region, source: Region, stream: Progress, after: Points) -> None:
    """The source may be changed or released once this returns, and its session may end."""
    state, other = target.state, source.state
    state.refuse_while_recording("a copy between sessions")
    other.refuse_while_recording("a copy between sessions")
    theirs = other.stream_or_default(source.home)
    state.submit(stream, Operation([], [], []), after)
    if target.span_bytes and state.backend.shares_work_with(other.backend):
        _copy_directly(target, source, stream, theirs, after)
        return
    data = np.empty(source.shape, source.element.dtype)
    read_array(source, data, theirs, after)
    write_array(target, data, stream, None)


def _copy_directly(
    target: Region, source: Region, stream: Progress, theirs: Progress, after: Points
) -> None:
    """The target's stream does it. The source's stands for that, so it waits for the copy."""
    state, other = target.state, source.state
    packing, copying = new_moves(theirs, source, None), new_moves(stream, None, target)
    packed, landing = source, target
    if not _is_plain(source):
        packed = packing.spare_like(source)
        packing.copy(packed, source)
    if not _is_plain(target):
        landing = copying.spare_like(target)
    copying.copy(landing, packed)
    if landing is not target:
        copying.copy(target, landing)
    other.submit(theirs, packing, after if packing.steps else None)
    reading = Operation([], [packed], [])
    first, second = state.locks_with(other)
    with first, second:
        state.require_usable(stream, copying)
        other.require_usable(theirs, reading)
        state.backend.reach_memory_of(other.backend)
        ready = other.enqueue(theirs, reading)
        try:
            state.enqueue(stream, copying, [(theirs, ready)])
        finally:
            other.enqueue(theirs, reading, [(stream, stream.tick)])


def _is_plain(region: Region) -> bool:
    """Whether it is like its session's own buffers, which is all that the other can copy."""
    is_addressed_alike = bool(region.memory.address) == region.state.target.real_pointers
    return region.strides is None and region.image is None and is_addressed_alike
