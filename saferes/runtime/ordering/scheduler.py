"""Queueing operations in order, or handing them to the graph that is being made."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from saferes.backends.foreign import ForeignArray
from saferes.backends.protocol import Backend, Peer
from saferes.backends.steps import Queue
from saferes.errors import DeviceError, UnsupportedError
from saferes.lifetime.record import Record
from saferes.native.lock import Lock
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.ordering.recording import Recording
from saferes.runtime.ordering.stream_set import StreamSet


class Scheduler(StreamSet):
    join_capture: Callable[[Queue, Operation], None]  # Another library's.

    def __init__(self, backend: Backend, root: Record) -> None:
        super().__init__(backend, root)
        self.recordings: dict[int, Recording] = {}  # By thread.

    def run(self, stream: Progress, operation: Operation, after: Points) -> bool:
        """Submit device work, or put it in a graph. Gives whether it did that, and so keeps it."""
        recording, captured = self.recording(), self.capturing(stream)
        if recording is None and captured is None:
            self._submit(stream, operation, after)
            return False
        self.refuse_reentry()
        if recording is not None:
            recording.add(operation)
            self.capture(recording, captured, operation)
        elif after:
            raise _not_for_captures("after=")
        elif captured is not None:
            self.join_capture(captured, operation)
        return True

    def capture(self, recording: Recording, near: Queue | None, operation: Operation) -> None:
        """For what was just added to `recording`."""
        if recording.capture is not None:
            with self.lock:
                self.require_open()
                recording.capture.add_near(near, operation)

    def submit(self, stream: Progress, operation: Operation, after: Points = None) -> int:
        """Queue it after all that it must follow, and give its tick.

        It waits at the bound on queued work.
        """
        if not self.closed and stream.queue.capture_id():
            raise _not_for_captures("that")
        return self._submit(stream, operation, after)

    def _submit(self, stream: Progress, operation: Operation, after: Points) -> int:
        if tick := stream.must_wait_for():
            self.wait(stream, tick)
        if after is not None:
            after = self._follow_other_sessions(stream, operation, after)
        self.lock.enter()
        try:
            self.require_usable(stream, operation)
            return self.enqueue(stream, operation, after)
        finally:
            self.lock.leave()

    def require_usable(self, stream: Progress, operation: Operation) -> None:
        operation.require_live()
        self.require_open()
        if stream.released_stream is not None:  # By another thread, a moment ago.
            raise stream.released_stream.released_error()

    def _follow_other_sessions(self, stream: Progress, operation: Operation, after: Any) -> Points:
        """Gives this session's own points. The host waits for those that the device cannot."""
        own = []
        for theirs, tick in after:
            other = theirs.owner
            if other is self:
                own.append((theirs, tick))
            elif not self.backend.shares_work_with(other.backend):
                other.wait(theirs, tick)
            else:
                first, second = self.locks_with(other)
                with first, second:
                    self.require_usable(stream, operation)
                    self.enqueue(stream, Operation([], [], []), [(theirs, tick)])
        return own

    def locks_with(self, other: Scheduler) -> list[Lock]:
        """In the one order in which every thread takes them."""
        self.refuse_reentry()
        other.refuse_reentry()
        return sorted([self.lock, other.lock], key=id)

    def enqueue(self, stream: Progress, operation: Operation, after: Points = None) -> int:
        """`submit` under the lock, without its checks and its wait."""
        if not stream.queue.is_guest:
            return self._enqueue(stream, operation, after)
        if not stream.is_listed:
            self.list_guest(stream)
        try:
            return self._enqueue(stream, operation, after)
        except BaseException:
            with contextlib.suppress(DeviceError):
                stream.mark()
            raise

    def _enqueue(self, stream: Progress, operation: Operation, after: Points) -> int:
        queue, weight = stream.queue, 0
        for step in operation.steps:
            weight += step.weight()
        stream.tick += weight or 1
        if after is not None:
            for other, tick in after:
                stream.follow(other, tick)
        peers: dict[Peer, None] | None = operation.peers
        marks = operation.marks
        if operation.reads or operation.writes:
            queue.catch_up()
            marks = marks or queue.is_guest  # Or the next user would follow its library's work too.
        for turn in range(2):
            uses = operation.writes if turn else operation.reads
            for memory in uses:
                root = memory if memory.whole is None else memory.whole
                if root.usage is None:
                    root.usage = root.first_usage()
                marks |= root.usage.note(stream, turn == 1)
                if root.peer is not None:
                    peers = {**(peers or {}), root.peer: None}
                    marks = True  # So that what is borrowed can go as soon as this is over.
        if operation.arrays is not None:
            marks = True
            for held in operation.arrays:
                self.held.add(held, [(stream, stream.tick)])
        if operation.host_bytes:
            stream.keep(operation.host, operation.host_bytes)
        if peers is not None:
            for peer in peers:
                peer.before(queue)
        for step in operation.steps:
            step.run(queue)
        if peers is not None:
            for peer in peers:
                peer.after(queue)
        tick = stream.tick
        stream.end_operation(marks)
        return tick

    # Graphs

    def recording(self) -> Recording | None:
        if not self.recordings:
            return None
        return self.recordings.get(threading.get_ident()) or self._recording_that_called()

    def _recording_that_called(self) -> Recording | None:
        """Autograd runs a backward pass on a thread of its own, with the forward pass's stream."""
        queue = self.libraries.capturing()
        if queue is None:
            return None
        capture_id = queue.capture_id()
        for recording in list(self.recordings.values()):
            capture = recording.capture
            if capture and capture.capture_id == capture_id:
                return recording
        return None

    def capturing(self, stream: Progress) -> Queue | None:
        """`stream`, or else a library's current stream, if it is being captured."""
        if self.closed:
            return None
        return stream.queue if stream.queue.capture_id() else self.libraries.capturing()

    def read_in_order(self, value: object, array: ForeignArray, stream: Progress) -> None:
        """For an array that `needs_queue`. A graph cannot follow its producer, so then it waits."""
        in_graph = self.recording() is not None or self.capturing(stream) is not None
        self.libraries.read_for(value, array, None if in_graph else stream.queue)

    def refuse_while_recording(self, what: str) -> None:
        """Or while another library captures."""
        if self.recording() is not None:
            raise _not_for_recordings(what)
        if self.capturing(self.default) is not None:
            raise _not_for_captures(what)

    def refuse_to_share_while_recording(self) -> None:
        """A capture takes others' work on our memory in, and a plain recording does not."""
        recording = self.recording()
        if recording is not None and recording.capture is None:
            error = _not_for_recordings("an export")
            if self.backend.dlpack_device is not None:
                error.add_note(
                    "To replay other libraries' work too, use s.graph(fn, capture=True)."
                )
            raise error


def _not_for_recordings(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} cannot be recorded: a graph holds launches, device copies and fills. "
        "Do it before s.graph(), or between replays."
    )


def _not_for_captures(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} cannot be captured: the stream is being captured into a graph, which holds "
        "launches, device copies and fills. Do it before the capture, or between replays."
    )
