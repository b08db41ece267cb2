"""Streams."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from numbers import Integral
from typing import Any, Protocol

from saferes.errors import ArgumentError
from saferes.lifetime.record import Record, attach
from saferes.lifetime.release import abandon
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Progress
from saferes.runtime.resources.base import SessionResource, new_handle, record_of, require_in

_FAR = 1 << 16  # Beyond every device's priorities.


class StreamRecord(Record):
    kind = "stream"
    progress: Progress | None

    def __init__(self, state: SessionState) -> None:
        self.state = state

    def dispose(self) -> None:
        state, progress = self.state, self.progress
        with state.lock:
            if progress is not None and progress is not state.default:
                progress.released_stream = self
                state.open_streams.discard(progress)
                state.defer(partial(state.remove_stream, progress))
            self.progress = None


class DefaultStreamRecord(StreamRecord):
    kind = ""
    immovable = "the default stream belongs to its session"


class Stream(SessionResource):
    """A queue of work that runs in order, and beside the work of other streams."""

    _record: StreamRecord

    def synchronize(self) -> None:
        """Block until the work queued on this stream has finished."""
        state = self._record.state
        stream = progress_of(state, self, None)
        state.refuse_while_recording("a wait")
        state.wait(stream, state.submit(stream, Operation([], [], [])))
        state.collect()

    @contextlib.contextmanager
    def native(self) -> Iterator[Any]:
        """Lend the `pyopencl.CommandQueue` or `CUstream`. What the block queues counts as ours."""
        state = self._record.state
        stream = progress_of(state, self, None)
        if state.recording() is not None:
            state.refuse_while_recording("native()")
        state.refuse_reentry()
        with state.lock:
            self._record.require_live()
            if len(state.streams) > 1:  # A hand-over of earlier work need not wait for the block's.
                stream.mark()
            stream.tick += 1
        try:
            yield stream.queue.lend()
        finally:
            with state.lock:
                if stream in state.streams:
                    stream.tick += 1


class DefaultStream(Stream):
    """It ends with its session, and no earlier."""

    def __exit__(self, *exception: object) -> None:
        pass

    def release(self) -> None:
        pass


class CudaStreamLike(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class HandleLike(Protocol):
    """A stream of `cuda.bindings`."""

    def getPtr(self) -> int: ...


class OpenCLQueueLike(Protocol):
    def flush(self) -> None: ...
    def finish(self) -> None: ...


# What `stream=` takes.
AnyStream = Stream | CudaStreamLike | HandleLike | OpenCLQueueLike | None


def new_stream(state: SessionState, priority: Any, owner: Record, name: str | None) -> Stream:
    if not isinstance(priority, Integral) or isinstance(priority, bool):
        raise ArgumentError(f"priority is a whole number, lower for sooner, not {priority!r}")
    state.tidy()
    record = StreamRecord(state)
    try:
        attach(record, owner, name)
        with state.lock:
            record.require_live()
            record.progress = state.add_stream(
                state.backend.queue(max(-_FAR, min(int(priority), _FAR)))
            )
    except BaseException as error:
        abandon(record, error)
        raise
    return new_handle(Stream, record, True)


def progress_of(state: SessionState, stream: AnyStream, home: Progress | None) -> Progress:
    """The `stream=` of an operation. `home` is its frame's."""
    if stream is None:
        return state.stream_or_default(home)
    if not isinstance(stream, Stream):
        return _progress_of_other(state, stream)
    record: StreamRecord = record_of(stream)
    progress = record.progress
    require_in(record, state)
    assert progress is not None
    return progress


def _progress_of_other(state: SessionState, stream: object) -> Progress:
    state.require_open()
    queue = state.libraries.queue_of(stream)
    if queue is None:
        raise ArgumentError(
            "stream= takes a stream from s.stream(), or another library's stream or queue on the "
            f"same backend, not {type(stream).__name__}"
        )
    return state.progress_for(queue)
