"""Ordering and deferral: when work may start, and when what it used may go.

With one stream, everything is already in order, and an operation only raises a count. While there
are several, each operation also notes its allocations and leaves a marker for other streams.
"""

from __future__ import annotations

import collections
import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

from saferes.backends.protocol import Backend, Launch, Queue, Step
from saferes.errors import UnsupportedError
from saferes.lifetime.record import Record, Tree
from saferes.lifetime.release import release_dropped
from saferes.runtime.lane import Lane
from saferes.runtime.usage import Ticks, Tracked, Usage, Use
from saferes.runtime.waiting import poll

if TYPE_CHECKING:
    from saferes.runtime.recording import Recording

_MAX_DEFERRED = 1024
_MAX_KEPT_BYTES = 32 << 20


class Timeline(Tree):
    """Methods that may wait say so, and are called without the lock."""

    default: Lane

    def __init__(self, backend: Backend, root: Record) -> None:
        super().__init__()
        self.backend = backend
        self.root = root
        self.closed = False
        self.lanes: list[Lane] = []
        self.tracking = False
        self.epoch = 0
        self.recordings: dict[int, Recording] = {}  # By thread.
        self.deferred_bytes = 0
        self._before_tracking: Ticks = {}
        self.deferred: collections.deque[tuple[int, Callable[[], object], int]]
        self.deferred = collections.deque()
        self._serials = itertools.count()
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
            free = None if self.closed or not self.lanes else self.backend.free_bytes()
        device = self.backend.device
        return None if free is None else (f"{device.name} ({device.backend}:{device.handle})", free)

    # Streams

    def add_lane(self, queue: Queue) -> Lane:
        lane = Lane(queue)
        if not self.lanes:
            self.default = lane
        elif not self.tracking:
            self.epoch += 1
            self._before_tracking = {self.default: self.default.tick}
            self.default.fast_until = 0
            self.tracking = True
            self.default.mark()
        self.lanes = [*self.lanes, lane]
        return lane

    def remove_lane(self, lane: Lane) -> None:
        """Its work has finished."""
        lane.finish(lane.tick)
        self.lanes = [other for other in self.lanes if other is not lane]
        self.tracking = len(self.lanes) > 1
        lane.queue.close()

    def refresh_fast_path(self) -> None:
        plain = not (self.tracking or self.recordings or self.debug or self.closed)
        for lane in self.lanes[:1]:
            lane.fast_until = lane.marked + self.backend.queue_depth // 4 if plain else 0

    def extend_fast_path(self) -> bool:
        """Leave a marker, and let launches go on, unless they are at the bound on queued work."""
        lane, depth = self.default, self.backend.queue_depth
        if not lane.fast_until:
            return False
        lane.mark()
        if lane.tick - lane.finished >= depth * 3 // 4 and not lane.reached(lane.tick - depth // 2):
            return False
        self.refresh_fast_path()
        return True

    def forget_device(self) -> None:
        """The backend has closed, so all work is over and all that was deferred is done."""
        for lane in self.lanes:
            lane.finish(lane.tick)
        self.lanes = []
        self.deferred.clear()
        self.deferred_bytes = 0

    # Ordering

    def usage_of(self, tracked: Tracked) -> Usage:
        usage = tracked.usage
        if usage is None or usage.epoch != self.epoch:
            block = tracked.block
            earlier = self._before_tracking if block is None else self.usage_of(block).written
            usage = tracked.usage = Usage(self.epoch, dict(earlier))
        return usage

    def submit(
        self,
        lane: Lane,
        action: Callable[[Any], object] | None,
        reads: Sequence[Use] = (),
        writes: Sequence[Use] = (),
        after: Sequence[tuple[Lane, int]] = (),
        needs: Sequence[Record] = (),
    ) -> int:
        """Queue `action(queue)` after all that it must follow, and give its tick.

        It waits at the bound on queued work.
        """
        depth = self.backend.queue_depth // (2 if self.tracking else 1)  # Markers take room too.
        if lane.tick - lane.finished >= depth * 3 // 4:
            self.wait(lane, lane.tick - depth // 2)
        if lane.kept_bytes > _MAX_KEPT_BYTES:
            self.wait(lane, lane.tick)
        with self.lock:
            for record in needs:
                record.require_live()
            for use in (*reads, *writes):
                use.require_live()
            self.require_open()
            if lane not in self.lanes:  # Another thread has released its stream meanwhile.
                raise (lane.released_stream or self.root).released_error()
            return self.enqueue(lane, action, reads, writes, after)

    def enqueue(
        self,
        lane: Lane,
        action: Callable[[Any], object] | None,
        reads: Sequence[Use] = (),
        writes: Sequence[Use] = (),
        after: Sequence[tuple[Lane, int]] = (),
    ) -> int:
        """`submit` without its checks and its wait."""
        queue = lane.queue
        uses = [(use.root, False) for use in reads] + [(use.root, True) for use in writes]
        peers = {root.peer for root, _ in uses if root.peer is not None}
        lane.tick += 1
        if self.tracking:
            self._order(lane, uses, after)
        for peer in peers:
            peer.before(queue)
        if action is not None:
            action(queue)
        for peer in peers:
            peer.after(queue)
        if self.tracking or lane.tick - lane.marked >= self.backend.queue_depth // 4:
            lane.mark()
        self.refresh_fast_path()
        return lane.tick

    def _order(
        self, lane: Lane, uses: list[tuple[Tracked, bool]], after: Sequence[tuple[Lane, int]]
    ) -> None:
        usages = [(self.usage_of(root), writing) for root, writing in uses]
        latest: Ticks = {}
        for other, tick in itertools.chain(after, *(u.conflicts(w) for u, w in usages)):
            if other is not lane and tick > latest.get(other, other.finished):
                latest[other] = tick
        for other, tick in latest.items():
            lane.queue.wait_for(other.marker_for(tick))
        for usage, writing in usages:
            usage.note(lane, writing)

    def perform(self, steps: Sequence[Step], lane: Lane, queue: Queue) -> None:
        lane.tick += max(0, len(steps) - 1)
        for step in steps:
            if isinstance(step, Launch):
                launcher = step.function.launcher
                launcher.configure(queue, step.geometry, step.reached)
                self.backend.recent.append(step.function.signature.name)
                launcher.fire(*step.values)
            else:
                queue.run(step)

    # Recording

    def recording(self) -> Recording | None:
        return self.recordings.get(threading.get_ident()) if self.recordings else None

    def refuse_while_recording(self, what: str) -> None:
        if self.recording() is not None:
            raise UnsupportedError(
                f"{what} cannot be recorded: a graph holds launches, device copies and fills. "
                "Do it before s.graph(), or between replays."
            )

    # Waiting

    def reached(self, lane: Lane, tick: int) -> bool:
        if tick <= lane.finished:
            return True
        with self.lock:
            if tick > lane.finished and not self.lanes:
                raise self.root.released_error()
            return lane.reached(tick)

    def wait(self, lane: Lane, tick: int, timeout: float | None = None) -> bool:
        return poll(partial(self.reached, lane, tick), self._spin_seconds, timeout)

    def wait_for_work(self, even_if_lost: bool = False) -> None:
        """Waits for all streams, then runs what was deferred before."""
        if self.backend.lost and not even_if_lost:
            return
        with self.lock:
            serial = next(self._serials)
            for lane in self.lanes:
                lane.tick += 1  # Others may have queued on a lent or borrowed stream.
            targets = [(lane, lane.tick) for lane in self.lanes]
        for lane, tick in targets:
            self.wait(lane, tick)
        self.run_deferred(serial)

    # Deferral

    def defer(self, action: Callable[[], object], nbytes: int = 0) -> None:
        """Run `action`, under the lock, once the work queued so far has finished."""
        with self.lock:
            if self.lanes:
                self.deferred.append((next(self._serials), action, nbytes))
                self.deferred_bytes += nbytes

    def run_deferred(self, before: float = float("inf")) -> None:
        done = []  # Finalizers of what the actions hold must run outside the lock.
        with self.lock:
            while self.deferred and self.deferred[0][0] < before:
                done.append(self.deferred.popleft())
                _, action, nbytes = done[-1]
                self.deferred_bytes = self.deferred_bytes - nbytes if self.deferred else 0
                action()

    def collect(self) -> None:
        """Run what was deferred, if the device is idle: some frees would wait for all of it."""
        if self.deferred and not self.closed and not self.backend.lost:
            with self.lock:
                idle = all(lane.reached(lane.tick) for lane in self.lanes)
                serial = next(self._serials)
            if idle:
                self.run_deferred(serial)

    def after_release(self) -> None:
        """Waits at the bound on what is deferred."""
        if self.deferred:
            self.collect()
            if len(self.deferred) > _MAX_DEFERRED or self.deferred_bytes > self._max_deferred_bytes:
                self.wait_for_work()

    def tidy(self) -> None:
        """Comes before every acquisition, so that a loop that drops its resources stays flat."""
        release_dropped()
        self.after_release()
