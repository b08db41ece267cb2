"""Timing a block of work on the device."""

from __future__ import annotations

from typing import Self

from saferes.backends.protocol import Marker, Queue
from saferes.errors import UnsupportedError
from saferes.lifetime.record import Record, attach, depend
from saferes.lifetime.release import abandon
from saferes.runtime.context import Context
from saferes.runtime.lane import Lane
from saferes.runtime.member import Member
from saferes.runtime.stream import Stream, lane_of


class TimerRecord(Record):
    kind = "timer"
    tree: Context
    start: Marker | None = None
    stop: Marker | None = None
    tick = 0
    seconds: float | None = None

    def __init__(self, lane: Lane, stream: Stream | None) -> None:
        self.lane = lane
        self.stream = stream

    def begin(self, queue: Queue) -> None:
        self.start = queue.mark(timed=True)

    def end(self, queue: Queue) -> None:
        self.stop, self.tick = queue.mark(timed=True), self.lane.tick

    def dispose(self) -> None:
        context = self.tree
        with context.lock:
            self.stream = None
            if self.start and not self.stop and not context.closed and not context.backend.lost:
                context.enqueue(self.lane, self.end)
                context.defer(self.read)

    def read(self) -> None:
        if self.start and self.stop and not self.tree.backend.lost:
            self.seconds = self.stop.seconds_since(self.start)
            self.start = self.stop = None


class Timer(Member):
    """Measures the device's time from its start to its release. Its block's end does not wait."""

    _record: TimerRecord

    def __enter__(self) -> Self:
        record = self._record
        record.tree.submit(record.lane, record.begin, needs=[record])
        return self

    @property
    def seconds(self) -> float:
        """Waits for the timed work. It can be read after the session has ended."""
        record, context = self._record, self._record.tree
        if record.ended is None:
            raise UnsupportedError("the timer is still running; read .seconds after its block")
        if record.seconds is None:
            context.refuse_while_recording("a wait")
            context.wait(record.lane, record.tick)
            with context.lock:
                record.read()
        if record.seconds is None:
            raise UnsupportedError("the timer has no reading, because its device failed")
        return record.seconds


def new_timer(context: Context, stream: Stream | None, owner: Record, name: str | None) -> Timer:
    context.refuse_while_recording("a timer")
    context.tidy()
    lane = lane_of(context, stream)
    record = TimerRecord(lane, stream)
    try:
        attach(record, owner, name)
        if stream is not None:
            depend(record, stream._record)
        context.submit(lane, record.begin)
    except BaseException as error:
        abandon(record, error)
        raise
    return Timer(record, drops=True)
