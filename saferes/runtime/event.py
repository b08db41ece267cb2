"""Events."""

from __future__ import annotations

import contextlib
import numbers
import time
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from saferes.errors import ArgumentError
from saferes.lifetime.record import Record, attach
from saferes.runtime.context import Context
from saferes.runtime.lane import Lane
from saferes.runtime.member import Member
from saferes.runtime.waiting import nap

_SHORTEST_NAP = 1e-4


class EventRecord(Record):
    kind = "event"
    tree: Context

    def __init__(self, lane: Lane, tick: int) -> None:
        self.lane = lane
        self.tick = tick


class Event(Member):
    """A point in a stream. It is done when all the work queued before it has finished."""

    _record: EventRecord

    @property
    def done(self) -> bool:
        record = self._record
        record.require_live()
        return record.tree.reached(record.lane, record.tick)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until it is done, or for `timeout` seconds. Gives whether it is done."""
        record = self._record
        record.require_live()
        if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) >= 0):
            raise ArgumentError(f"timeout must be None or seconds, at least 0, not {timeout!r}")
        record.tree.refuse_while_recording("a wait")
        done = record.tree.wait(record.lane, record.tick, timeout)
        record.tree.collect()
        return done

    def __await__(self) -> Generator[Any, None, None]:
        import asyncio

        self._record.tree.refuse_while_recording("a wait")
        start = time.monotonic()
        while not self.done:
            yield from asyncio.sleep(max(_SHORTEST_NAP, nap(time.monotonic() - start))).__await__()

    @contextlib.contextmanager
    def native(self) -> Iterator[Any]:
        """Lend a `pyopencl.Event` or a `CUevent` for the block."""
        record = self._record
        with record.tree.lock:
            record.require_live()
            marker = record.lane.marker_for(record.tick)
        yield marker.lend()


def new_event(context: Context, lane: Lane, tick: int, owner: Record, name: str | None) -> Event:
    context.tidy()
    record = EventRecord(lane, tick)
    with context.lock:
        context.require_open()
        lane.mark()
    attach(record, owner, name)
    return Event(record, drops=True)


def points_of(context: Context, after: Iterable[Event] | Event | None) -> list[tuple[Lane, int]]:
    """The `after=` of an operation."""
    if after is None:
        return []
    events = list(after) if isinstance(after, Iterable) else [after]
    for event in events:
        if not isinstance(event, Event):
            raise ArgumentError(
                f"after= takes events, not {type(event).__name__}; launches and copies give "
                "none, so make one with s.event(stream)"
            )
        event._require_in(context)
    if events:
        context.refuse_while_recording("after=")
    return [(event._record.lane, event._record.tick) for event in events]
