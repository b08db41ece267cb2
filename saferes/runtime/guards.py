"""debug=True: guard zones around buffers, and poison in fresh and freed memory."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from saferes.backends.protocol import Fill, Span, Step
from saferes.errors import DeviceError
from saferes.lifetime import sites
from saferes.runtime import transfer
from saferes.runtime.context import Context
from saferes.runtime.lane import Lane
from saferes.runtime.recording import Operation

if TYPE_CHECKING:
    from saferes.runtime.region import Region

_GUARD = b"\xa5"
_POISON = b"\xff"  # NaN as a float, and -1 as an integer.


class Guarded(NamedTuple):
    before: Span
    after: Span
    description: str


def margin(context: Context) -> int:
    return max(1024, context.backend.alignment)


def surround(region: Region) -> None:
    context, span, size = region.tree, region.span, margin(region.tree)
    description = f"{region.describe()}, made at {sites.show(region.made)}"
    region.guarded = zones = Guarded(
        span.part(-size, size), span.part(span.nbytes, size), description
    )
    steps: list[Step] = [Fill(zones.before, _GUARD), Fill(span, _POISON), Fill(zones.after, _GUARD)]
    if region.recording is not None:  # A graph's frames share memory, so each replay fills it.
        context.run(Operation(steps, writes=[region]), context.default)
    else:
        action = partial(context.perform, steps, context.default)
        context.submit(context.default, action, writes=[region])


def poison_freed(region: Region) -> None:
    """Needs the lock."""
    context = region.tree
    region.guarded = None
    if not context.closed and not context.backend.lost:
        action = partial(context.perform, [Fill(region.span, _POISON)], context.default)
        context.enqueue(context.default, action, writes=[region])


def check(context: Context, lane: Lane, kernel: str, guarded: Iterable[Guarded]) -> None:
    """Waits for the launch, and raises if it wrote into a guard zone."""
    context.wait(lane, lane.tick)
    faults = []
    for before, after, description in guarded:
        for zone in (before, after):
            found = np.empty(zone.nbytes, np.uint8)
            transfer.read(context, lane, zone, found)
            changed = np.flatnonzero(found != _GUARD[0])
            if changed.size:
                context.submit(lane, partial(context.perform, [Fill(zone, _GUARD)], lane))
                reach = changed[-1] + 1 if zone is after else zone.nbytes - changed[0]
                side = "past the end" if zone is after else "before the start"
                faults.append(
                    f"kernel {kernel!r} wrote up to {reach} bytes {side} of {description}"
                )
    if faults:
        advice = "Check its indices against the buffer's length, and the launch's size."
        raise DeviceError("\n".join([*faults, advice]), kernel)
