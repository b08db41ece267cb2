"""Streams."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from saferes.errors import ArgumentError
from saferes.lifetime.record import Record, attach
from saferes.lifetime.release import abandon
from saferes.runtime.context import Context
from saferes.runtime.lane import Lane
from saferes.runtime.member import Member


class StreamRecord(Record):
    kind = "stream"
    tree: Context
    lane: Lane | None = None

    def dispose(self) -> None:
        context = self.tree
        with context.lock:
            lane, self.lane = self.lane, None
            if lane is not None and lane is not context.default:
                lane.released_stream = self
                context.defer(partial(context.remove_lane, lane))


class Stream(Member):
    """A queue of work that runs in order, and beside the work of other streams."""

    _record: StreamRecord

    def synchronize(self) -> None:
        """Block until the work queued on this stream has finished."""
        context = self._record.tree
        lane = lane_of(context, self)
        context.refuse_while_recording("a wait")
        context.wait(lane, context.submit(lane, None))
        context.collect()

    @contextlib.contextmanager
    def native(self) -> Iterator[Any]:
        """Lend the `pyopencl.CommandQueue` or `CUstream`. What the block queues counts as ours."""
        context = self._record.tree
        lane = lane_of(context, self)
        context.refuse_while_recording("native()")
        with context.lock:
            lane.tick += 1
        try:
            yield lane.queue.lend()
        finally:
            with context.lock:
                if lane in context.lanes:
                    lane.tick += 1


class DefaultStream(Stream):
    """It ends with its session, and no earlier."""

    def __exit__(self, *exception: object) -> None:
        pass

    def release(self) -> None:
        pass


def new_stream(context: Context, owner: Record, name: str | None) -> Stream:
    context.tidy()
    record = StreamRecord()
    try:
        attach(record, owner, name)
        with context.lock:
            record.require_live()
            record.lane = context.add_lane(context.backend.queue())
    except BaseException as error:
        abandon(record, error)
        raise
    return Stream(record, drops=True)


def lane_of(context: Context, stream: Stream | None) -> Lane:
    """The `stream=` of an operation."""
    if stream is None:
        return context.default
    if not isinstance(stream, Stream):
        raise ArgumentError(f"stream= takes a stream from s.stream(), not {type(stream).__name__}")
    lane = stream._record.lane
    stream._require_in(context)
    assert lane is not None
    return lane
