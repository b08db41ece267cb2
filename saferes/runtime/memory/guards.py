"""debug=True: guard zones around buffers, and poison in fresh and freed memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from saferes.backends.steps import Fill, Span, Step
from saferes.errors import DeviceError
from saferes.lifetime import sites
from saferes.runtime.memory import transfer
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Progress

_GUARD = b"\xa5"
_POISON = b"\xff"  # NaN as a float, and -1 as an integer.


class Guarded(NamedTuple):
    before: Span
    after: Span
    description: str


def margin(region: Region) -> int:
    """The size of each of its zones."""
    state = region.state
    if not state.debug or not region.span_bytes:
        return 0
    is_for_others = state.recording() is None and state.capturing(state.default) is not None
    return 0 if is_for_others else max(1024, state.alignment)


def surround(region: Region, is_recorded: bool) -> None:
    """A graph's frames share memory, so what `is_recorded` is filled at each replay."""
    state, span, size = region.state, region.span(), margin(region)
    description = f"{region.describe()}, made at {sites.show(region.made)}"
    before, after = span.part(-size, size), span.part(span.nbytes, size)
    region.guarded = Guarded(before, after, description)
    steps: list[Step] = [Fill(before, _GUARD), Fill(span, _POISON), Fill(after, _GUARD)]
    stream, operation = state.stream_or_default(region.home), Operation(steps, [], [region])
    if is_recorded:
        state.run(stream, operation, None)
    else:
        state.submit(stream, operation)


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
    for before, after, description in guarded:
        for zone in (before, after):
            found = np.empty(zone.nbytes, np.uint8)
            transfer.read(state, stream, zone, found, [], None)
            changed = np.flatnonzero(found != _GUARD[0])
            if changed.size:
                state.submit(stream, Operation([Fill(zone, _GUARD)], [], []))
                reach = changed[-1] + 1 if zone is after else zone.nbytes - changed[0]
                side = "past the end" if zone is after else "before the start"
                faults.append(
                    f"kernel {kernel!r} wrote up to {reach} bytes {side} of {description}"
                )
    if faults:
        advice = "Check its indices against the buffer's length, and the launch's size."
        raise DeviceError("\n".join([*faults, advice]), kernel)
