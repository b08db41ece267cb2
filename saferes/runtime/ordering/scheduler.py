"""Queueing operations in order, waiting for them, and putting off what they still use."""

from __future__ import annotations

import bisect
import collections
import contextlib
import operator
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from saferes.backends.foreign import ForeignArray, Libraries
from saferes.backends.protocol import Backend, Peer
from saferes.backends.steps import Queue
from saferes.errors import DeviceError, UnsupportedError, reentry_error
from saferes.lifetime.record import Record, Tree, dropped
from saferes.lifetime.release import release_dropped
from saferes.runtime.ordering.holding import HeldArrays
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.ordering.recording import Recording
from saferes.runtime.ordering.waiting import poll

_MAX_DEFERRED = 1024
_FEW_GUESTS = 8

# Its serial number, its rank among those that are due together, the action, and what that frees.
Deferred = tuple[int, int, Callable[[], object], int]


class Scheduler(Tree):
    """Methods that may wait say so, and are called without the lock."""

    default: Progress
    libraries: Libraries
    join_capture: Callable[[Queue, Operation], None]  # Another library's.
    closed: bool
    deferred_bytes: int
    _serial: int

    def __init__(self, backend: Backend, root: Record) -> None:
        super().__init__()
        self.backend = backend
        self.root = root
        self.streams: dict[Progress, None] = {}  # A released one stays until its work is over.
        self.open_streams: set[Progress] = set()
        self.recordings: dict[int, Recording] = {}  # By thread.
        self.held = HeldArrays()
        self._guests: list[Progress] = []
        self._max_guests = _FEW_GUESTS
        self._deferred: list[Deferred] = []
        self._due: collections.deque[Deferred] = collections.deque()
        self._max_deferred_bytes = max(256 << 20, backend.device.memory // 8)
        # Spinning would take a core from a CPU device.
        self._spin_seconds = 0.0003 if backend.device.kind == "cpu" else 0.02

    def require_open(self) -> None:
        if self.closed:
            raise self.root.released_error()

    def entered(self) -> AbstractContextManager[object]:
        return self.backend.entered()

    def free_device_bytes(self) -> tuple[str, int] | None:
        with self.lock:
            free = None if self.closed or not self.streams else self.backend.free_bytes()
        device = self.backend.device
        return None if free is None else (f"{device.name} ({device.backend}:{device.handle})", free)

    # Streams

    def add_stream(self, queue: Queue) -> Progress:
        stream = self.progress_for(queue)
        self._list(stream)
        return stream

    def progress_for(self, queue: Queue) -> Progress:
        """It needs no lock. A guest is listed with its first operation."""
        stream: Progress | None = queue.progress
        if stream is None:
            stream = queue.progress = Progress(queue, self.backend.queue_depth)
        return stream

    def _list(self, stream: Progress) -> None:
        if self.streams:
            self.default.mark()  # So that what was prepared for it is handed over exactly.
        else:
            self.default, self.libraries = stream, self.backend.libraries
        self.streams[stream] = None
        self.open_streams.add(stream)
        stream.is_listed = True

    def _list_guest(self, stream: Progress) -> None:
        if len(self._guests) >= self._max_guests:  # Nothing tells when a library destroys one.
            for guest in self._guests:
                if guest.is_idle():
                    self._unlist(guest)
                    self.libraries.forget(guest.queue)
            self._guests = [guest for guest in self._guests if guest.is_listed]
            self._max_guests = max(_FEW_GUESTS, 2 * len(self._guests))
        self._guests.append(stream)
        self._list(stream)

    def _unlist(self, stream: Progress) -> None:
        """Its work has finished."""
        stream.is_listed, stream.queue.progress = False, None
        stream.close()
        self.streams.pop(stream, None)
        self.open_streams.discard(stream)

    def remove_stream(self, stream: Progress) -> None:
        self._unlist(stream)
        stream.queue.close()

    def stream_or_default(self, stream: Progress | None) -> Progress:
        return self.default if stream is None or stream.released_stream is not None else stream

    def forget_device(self) -> None:
        """The backend has closed, so all work is over and all that was deferred is done."""
        for stream in list(self.streams):
            self._unlist(stream)
        self.held, self._guests = HeldArrays(), []
        self._deferred.clear()
        self._due.clear()
        self.deferred_bytes = 0

    # Queueing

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
        self.lock.enter()
        try:
            operation.require_live()
            self.require_open()
            if stream.released_stream is not None:  # By another thread, a moment ago.
                raise stream.released_stream.released_error()
            return self.enqueue(stream, operation, after)
        finally:
            self.lock.leave()

    def enqueue(self, stream: Progress, operation: Operation, after: Points = None) -> int:
        """`submit` under the lock, without its checks and its wait."""
        if not stream.queue.is_guest:
            return self._enqueue(stream, operation, after)
        if not stream.is_listed:
            self._list_guest(stream)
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

    def recording(self) -> Recording | None:
        if not self.recordings:
            return None
        return self.recordings.get(threading.get_ident()) or self._recording_that_called()

    def _recording_that_called(self) -> Recording | None:
        """Autograd runs a backward pass on a thread of its own, with the forward pass's stream."""
        queue = self.libraries.capturing()
        for recording in list(self.recordings.values()) if queue is not None else ():
            capture = recording.capture
            if capture and queue is not None and capture.capture_id == queue.capture_id():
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

    def refuse_to_share_while_recording(self, what: str) -> None:
        """A capture takes others' work on our memory in, and a plain recording does not."""
        recording = self.recording()
        if recording is not None and recording.capture is None:
            error = _not_for_recordings(what)
            if self.backend.dlpack_device is not None:
                error.add_note(
                    "To replay other libraries' work too, use s.graph(fn, capture=True)."
                )
            raise error

    def refuse_reentry(self) -> None:
        if self.lock.held_here():
            raise reentry_error()

    # Waiting

    def reached(self, stream: Progress, tick: int) -> bool:
        if tick <= stream.finished:
            return True
        self.lock.enter()
        try:
            if tick > stream.finished and not self.streams:
                raise self.root.released_error()
            return stream.reached(tick)
        finally:
            self.lock.leave()

    def wait(self, stream: Progress, tick: int, timeout: float | None = None) -> bool:
        if self.reached(stream, tick):
            return True
        stream.require_telling(tick)
        return poll(partial(self.reached, stream, tick), self._spin_seconds, timeout)

    def wait_for_work(self, even_if_lost: bool = False) -> None:
        """Waits for all streams, then runs what was deferred before."""
        if self.backend.lost and not even_if_lost:
            return
        if self.lock.held_here():
            self.wait_aside()
            return
        with self.lock:
            serial, targets = self._serial, []
            for stream in self.streams:
                if stream.is_captured():
                    serial = 0  # Its earlier work is out of reach.
                    continue
                if not stream.queue.is_guest:
                    stream.tick += 1  # Others may have queued on a lent or borrowed stream.
                targets.append((stream, stream.tick))
        for stream, tick in targets:
            self.wait(stream, tick)
        self.let_go_of_arrays()
        if self._deferred or self._due:
            self._run_deferred(serial)

    def wait_aside(self) -> None:
        """Waits for all streams from inside a locked step, whose counts it must not touch."""
        for stream in list(self.streams):
            if (marker := stream.marker_aside()) is not None:
                poll(marker.done, self._spin_seconds)

    # Deferral

    def defer(self, action: Callable[[], object], nbytes: int = 0, rank: int = 0) -> None:
        """Run `action`, under the lock, once the work queued so far has finished."""
        with self.lock:
            if self.streams:
                self._serial += 1
                self._deferred.append((self._serial, rank, action, nbytes))
                self.deferred_bytes += nbytes

    def _run_deferred(self, serial: int) -> None:
        done = []  # Finalizers of what the actions hold must run outside the lock.
        with self.lock:
            count = bisect.bisect(self._deferred, serial, key=operator.itemgetter(0))
            self._due += sorted(self._deferred[:count], key=operator.itemgetter(1))
            del self._deferred[:count]  # After an interrupt some run twice, which all can bear.
            while self._due:
                done.append(self._due.popleft())
                _, _, action, nbytes = done[-1]
                is_last = not self._due and not self._deferred
                self.deferred_bytes = 0 if is_last else max(0, self.deferred_bytes - nbytes)
                action()

    def let_go_of_arrays(self) -> None:
        """Those of other libraries whose work has finished."""
        if not self.held.count or self.closed or self.backend.lost or self.lock.held_here():
            return
        with self.lock:
            finished = self.held.take_finished()
            for held in finished:
                if held.memory.handle is not None:
                    self.backend.free(held.memory)

    def bound_held_arrays(self) -> None:
        """Waits, if the host has run so far ahead that dead arrays may fill the device."""
        self.let_go_of_arrays()
        if self.held.nbytes > self._max_deferred_bytes and not self.lock.held_here():
            with self.lock:
                oldest = None if self.closed or self.backend.lost else self.held.oldest_use()
            if oldest is not None:
                self.wait(oldest[0], oldest[1])
                self.let_go_of_arrays()

    def collect(self) -> None:
        """Run what was deferred, if the device is idle: some frees would wait for all of it."""
        self.let_go_of_arrays()
        if not self._deferred or self.closed or self.backend.lost or self.lock.held_here():
            return
        with self.lock:
            serial = self._serial
            for stream in self.streams:
                if not stream.is_idle():
                    return
        self._run_deferred(serial)

    def after_release(self) -> None:
        """Waits at the bound on what is deferred."""
        if self.held.count:
            self.bound_held_arrays()
        if self._deferred:
            self.collect()
            too_many = len(self._deferred) > _MAX_DEFERRED
            if too_many or self.deferred_bytes > self._max_deferred_bytes:
                self.wait_for_work()

    def tidy(self) -> None:
        """Comes before every acquisition, so that a loop that drops its resources stays flat."""
        self.refuse_reentry()
        if dropped:
            release_dropped()
        self.after_release()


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
