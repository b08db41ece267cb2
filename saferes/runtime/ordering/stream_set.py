"""A session's streams: waiting for them, and putting off what their work still uses."""

from __future__ import annotations

import bisect
import collections
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from saferes.backends.foreign import Libraries
from saferes.backends.protocol import Backend
from saferes.backends.steps import Queue
from saferes.errors import reentry_error
from saferes.lifetime.record import Record, Tree, dropped
from saferes.lifetime.release import release_dropped
from saferes.runtime.ordering.holding import HeldArrays
from saferes.runtime.ordering.progress import Progress
from saferes.runtime.ordering.waiting import poll

_MAX_DEFERRED = 1024
_FEW_GUESTS = 8

# Its serial number, its rank among those that are due together, the action, and what that frees.
Deferred = tuple[int, int, Callable[[], object], int]


class StreamSet(Tree):
    """Methods that may wait say so, and are called without the lock."""

    default: Progress
    libraries: Libraries
    closed: bool
    deferred_bytes: int
    _serial: int

    def __init__(self, backend: Backend, root: Record) -> None:
        super().__init__()
        self.backend = backend
        self.root = root
        self.streams: dict[Progress, None] = {}  # A released one stays until its work is over.
        self.open_streams: set[Progress] = set()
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
            stream = queue.progress = Progress(queue, self.backend.queue_depth, self)
        return stream

    def _list(self, stream: Progress) -> None:
        if self.streams:
            self.default.mark()  # So that what was prepared for it is handed over exactly.
        else:
            self.default, self.libraries = stream, self.backend.libraries
        self.streams[stream] = None
        self.open_streams.add(stream)
        stream.is_listed = True

    def list_guest(self, stream: Progress) -> None:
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
