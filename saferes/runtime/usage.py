"""Which streams last touched an allocation."""

from __future__ import annotations

from typing import Protocol

from saferes.backends.protocol import Peer
from saferes.runtime.lane import Lane

Ticks = dict[Lane, int]


class Usage:
    """True only within its `epoch`: one stretch of time in which there were several streams."""

    __slots__ = ("epoch", "read", "written")

    def __init__(self, epoch: int, written: Ticks) -> None:
        self.epoch = epoch
        self.written = written
        self.read: Ticks = {}

    def conflicts(self, writing: bool) -> list[tuple[Lane, int]]:
        return [*self.written.items(), *(self.read.items() if writing else ())]

    def note(self, lane: Lane, writing: bool) -> None:
        if writing:
            self.written, self.read = {lane: lane.tick}, {}
        else:
            self.read = {**_unfinished(self.read), lane: lane.tick}

    def absorb(self, other: Usage) -> None:
        """Whatever follows this must follow `other` too."""
        written = _unfinished(self.written)
        for lane, tick in other.conflicts(writing=True):
            written[lane] = max(tick, written.get(lane, 0))
        self.written = written


def _unfinished(ticks: Ticks) -> Ticks:
    return {lane: tick for lane, tick in ticks.items() if tick > lane.finished}


class Tracked(Protocol):
    """An allocation, or the larger one that it was cut from."""

    usage: Usage | None
    peer: Peer | None

    @property
    def block(self) -> Tracked | None: ...


class Use(Protocol):
    """What an operation reads or writes."""

    @property
    def root(self) -> Tracked: ...
    def require_live(self) -> None: ...
