"""Events."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np

from saferes.errors import ArgumentError
from saferes.lifetime.record import Record, attach
from saferes.runtime.memory.allocation import ScopeRecord
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.ordering.waiting import nap
from saferes.runtime.resources.base import SessionResource, new_handle
from saferes.runtime.resources.stream import AnyStream, progress_of

_SHORTEST_NAP = 1e-4


class EventRecord(Record):
    kind = "event"
    state: SessionState
    stream: Progress
    tick: int


class Event(SessionResource):
    """A point in a stream. It is done when all the work queued before it has finished."""

    _record: EventRecord

    @property
    def done(self) -> bool:
        record = self._record
        record.require_live()
        return record.state.reached(record.stream, record.tick)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until it is done, or for `timeout` seconds. Gives whether it is done."""
        record = self._record
        record.require_live()
        if timeout is not None and not (isinstance(timeout, Real) and timeout >= 0):
            raise ArgumentError(f"timeout must be None or seconds, at least 0, not {timeout!r}")
        record.state.refuse_while_recording("a wait")
        done = record.state.wait(record.stream, record.tick, timeout)
        record.state.collect()
        return done

    def __await__(self) -> Generator[Any, None, None]:
        import asyncio

        self._record.state.refuse_while_recording("a wait")
        start = time.monotonic()
        while not self.done:
            yield from asyncio.sleep(max(_SHORTEST_NAP, nap(time.monotonic() - start))).__await__()

    @contextlib.contextmanager
    def native(self) -> Iterator[Any]:
        """Lend a `pyopencl.Event` or a `CUevent` for the block."""
        record = self._record
        record.state.refuse_reentry()
        with record.state.lock:
            record.require_live()
            marker = record.stream.marker_for(record.tick)
        yield marker.lend()


After = Iterable[Event] | Event | None


def new_event(
    state: SessionState,
    stream: Progress,
    operation: Operation,
    after: Points,
    owner: Record,
    name: str | None,
) -> Event:
    """Submit `operation`, and give an event for it."""
    state.tidy()
    owner.require_live()
    operation.marks = True
    record = EventRecord.__new__(EventRecord)
    record.state, record.stream = state, stream
    record.tick = state.submit(stream, operation, after)
    attach(record, owner, name)
    return new_handle(Event, record, True)


def event_now(owner: ScopeRecord, stream: AnyStream, name: str | None) -> Event:
    state = owner.state
    state.refuse_while_recording("an event")
    progress = progress_of(state, stream, owner.home)
    return new_event(state, progress, Operation([], [], []), None, owner, name)


def points_of(state: SessionState, after: After) -> Points:
    """The `after=` of an operation. Its events may be another session's."""
    if after is None:
        return None
    points = []
    for event in (after,) if isinstance(after, Event) or not np.iterable(after) else after:
        if not isinstance(event, Event):
            raise ArgumentError(
                f"after= takes events, not {type(event).__name__}; launches and copies give "
                "none, so make one with s.event(stream)"
            )
        record = event._record
        record.require_live()
        points.append((record.stream, record.tick))
    if points:
        state.refuse_while_recording("after=")
    return points
