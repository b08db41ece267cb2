"""debug=True: guard zones around buffers, and poison in fresh and freed memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from saferes.backends.steps import Fill, Span, Step
from saferes.errors import DeviceError
from saferes.lifetime import sites
from saferes.runtime.memory import transfer
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Progress
from saferes.structs import StructImage
from saferes.structs.block import GUARD

ARRAY_ZONE = 128  # On each side of each array of a struct.
_NEAR = 64 << 10  # Zones that are nearer to each other than this are read in one copy.
_MAX_TOLD = 4
_POISON = b"\xff"  # NaN as a float, and -1 as an integer.
# Buffers take these in turn, so that a copy from one's zone into another's shows. As floats they
# are tiny, and near enough to each other that no sum leaves one unchanged.
_ZONE_BYTES = itertools.cycle([b"\xa4", b"\xa5", b"\xa6", b"\xa7"])


class Guarded(NamedTuple):
    before: Span
    after: Span
    description: str
    pattern: bytes
    image: StructImage | None = None  # Of a struct whose arrays have zones too.


def margin(region: Region) -> int:
    """The size of each of its zones."""
    state = region.state
    if not state.has_guards or not region.span_bytes or region.image is not None:
        return 0
    is_for_others = state.recording() is None and state.capturing(state.default) is not None
    return 0 if is_for_others else max(1024, state.alignment)


def surround(region: Region, is_recorded: bool) -> None:
    """A graph's frames share memory, so what `is_recorded` is filled at each replay."""
    state, span, size = region.state, region.span(), margin(region)
    description = f"{region.describe()}, made at {sites.show(region.made)}"
    before, after = span.part(-size, size), span.part(span.nbytes, size)
    pattern = next(_ZONE_BYTES)
    region.guarded = Guarded(before, after, description, pattern)
    steps: list[Step] = [Fill(before, pattern), Fill(span, _POISON), Fill(after, pattern)]
    stream, operation = state.stream_or_default(region.home), Operation(steps, [], [region])
    if is_recorded:
        state.run(stream, operation, None)
    else:
        state.submit(stream, operation)


def watch_arrays(region: Region, image: StructImage) -> None:
    if isinstance(region.guarded, Guarded) and image.block.gap:
        region.guarded = region.guarded._replace(image=image)


def poison_freed(region: Region) -> None:
    """Needs the lock."""
    state = region.state
    region.guarded = None
    if not state.closed and not state.backend.lost and not region.export_count:
        stream = state.stream_or_default(region.home)
        if not stream.queue.capture_id():
            state.enqueue(stream, Operation([Fill(region.span(), _POISON)], [], [region]))


def check(state: SessionState, stream: Progress, kernel: str, guarded: Iterable[Guarded]) -> None:
    """Waits for the launch, and raises if it wrote into a guard zone."""
    state.wait(stream, stream.tick)
    faults = []
    for before, after, description, pattern, image in guarded:
        if image is not None:
            block = before.part(before.nbytes, after.address - before.address - before.nbytes)
            for where in _array_faults(state, stream, block, image):
                faults.append(f"kernel {kernel!r} wrote {where}, in {description}")
        for zone in (before, after):
            found = np.empty(zone.nbytes, np.uint8)
            transfer.read(state, stream, zone, found, [], None)
            changed = np.flatnonzero(found != pattern[0])
            if changed.size:
                state.submit(stream, Operation([Fill(zone, pattern)], [], []))
                how_far = _how_far(changed, zone.nbytes, zone is after)
                faults.append(f"kernel {kernel!r} wrote {how_far} of {description}")
    if faults:
        advice = "Check its indices against the buffer's length, and the launch's size."
        raise DeviceError("\n".join([*faults, advice]), kernel)


def _how_far(changed: NDArray[np.intp], size: int, is_after: bool) -> str:
    if is_after:
        return f"up to {changed[-1] + 1} bytes past the end"
    return f"up to {size - changed[0]} bytes before the start"


def _array_faults(
    state: SessionState, stream: Progress, block: Span, image: StructImage
) -> list[str]:
    """Mends each zone that was written to, and tells of the first few."""
    gap, arrays = image.block.gap, sorted(image.block.guarded_arrays())
    zones = [(at, array) for array in arrays for at in (array[0] - gap, array[1]) if at >= 0]
    starts = np.array([at for at, _ in zones], np.int64)
    data = np.empty(block.nbytes, np.uint8)
    for near in np.split(starts, np.flatnonzero(np.diff(starts) > _NEAR) + 1) if zones else ():
        part = data[near[0] : near[-1] + gap]
        transfer.read(state, stream, block.part(int(near[0]), len(part)), part, [], None)
    changed = data[starts[:, None] + np.arange(gap)] != GUARD[0]
    spoiled = np.flatnonzero(changed.any(axis=1)).tolist()
    if not spoiled:
        return []
    transfer.read(state, stream, block, data, [], None)
    mending: list[Step] = [Fill(block.part(zones[index][0], gap), GUARD) for index in spoiled]
    state.submit(stream, Operation(mending, [], []))
    faults = []
    for index in spoiled[:_MAX_TOLD]:
        at, (start, end) = zones[index]
        is_after = at == end
        if is_after or not (index - 1 in spoiled and changed[index - 1, -1]):  # Else it ran on.
            path = image.path_into(data, block.address, start, end) or f"the array at byte {start}"
            faults.append(f"{_how_far(np.flatnonzero(changed[index]), gap, is_after)} of {path}")
    return faults
