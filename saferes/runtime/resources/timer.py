"""Timing a block of work on the device."""

from __future__ import annotations

from typing import Self

from saferes.backends.steps import Marker, Queue
from saferes.errors import UnsupportedError
from saferes.lifetime.record import Record, attach, depend
from saferes.lifetime.release import abandon
from saferes.runtime.memory.allocation import ScopeRecord
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import ActionStep, Operation
from saferes.runtime.ordering.progress import Progress
from saferes.runtime.resources.base import SessionResource, new_handle
from saferes.runtime.resources.stream import AnyStream, Stream, progress_of


class TimerRecord(Record):
    kind = "timer"
    start: Marker | None = None
    stop: Marker | None = None
    tick = 0
    seconds: float | None = None

    def __init__(self, state: SessionState, progress: Progress, stream: AnyStream) -> None:
        self.state = state
        self.progress = progress
        self.stream = stream

    def begin(self) -> None:
        operation = Operation([ActionStep(self._mark_start)], [], [])
        operation.needs = [self]
        self.state.submit(self.progress, operation)

    def _mark_start(self, queue: Queue) -> None:
        self.start = queue.mark(timed=True)

    def _mark_stop(self, queue: Queue) -> None:
        self.stop, self.tick = queue.mark(timed=True), self.progress.tick

    def dispose(self) -> None:
        state = self.state
        with state.lock:
            _stream, self.stream = self.stream, None  # A library's goes with its last reference.
            is_running = self.start and not self.stop and not state.closed
            if is_running and not state.backend.lost and not self.progress.queue.capture_id():
                state.enqueue(self.progress, Operation([ActionStep(self._mark_stop)], [], []))
                state.defer(self.read)

    def read(self) -> None:
        if self.start and self.stop and not self.state.backend.lost:
            self.seconds = self.stop.seconds_since(self.start)
            self.start = self.stop = None


class Timer(SessionResource):
    """Measures the device's time from its start to its release. Its block's end does not wait."""

    _record: TimerRecord

    def __enter__(self) -> Self:
        self._record.begin()
        return self

    @property
    def seconds(self) -> float:
        """Waits for the timed work. It can be read after the session has ended."""
        record, state = self._record, self._record.state
        if record.ended is None:
            raise UnsupportedError("the timer is still running; read .seconds after its block")
        if record.seconds is None:
            state.refuse_while_recording("a wait")
            state.refuse_reentry()
            state.wait(record.progress, record.tick)
            with state.lock:
                record.read()
        if record.seconds is None:
            raise UnsupportedError(
                "the timer has no reading, because its device failed, or it ended in a capture"
            )
        return record.seconds


def new_timer(stream: AnyStream, owner: ScopeRecord, name: str | None) -> Timer:
    state = owner.state
    state.refuse_while_recording("a timer")
    state.tidy()
    record = TimerRecord(state, progress_of(state, stream, owner.home), stream)
    try:
        attach(record, owner, name)
        if isinstance(stream, Stream):
            depend(record, stream._record)
        record.begin()
    except BaseException as error:
        abandon(record, error)
        raise
    return new_handle(Timer, record, True)
