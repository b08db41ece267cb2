"""One stream's progress, as a count of operations.

Operations leave no event behind. A marker is queued only when someone needs to know that a count
has been reached. Every method needs the session's lock.
"""

from __future__ import annotations

import bisect
import collections
import operator

from saferes.backends.protocol import Marker, Queue
from saferes.lifetime.record import Record

_UNPOLLED_MARKERS = 16


class Lane:
    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.tick = 0  # Operations queued. It rises first, so an interrupt cannot hide one.
        self.marked = 0
        self.finished = 0
        self.fast_until = 0  # Below this tick, a launch needs no bookkeeping but the count.
        self.kept_bytes = 0
        self.released_stream: Record | None = None
        self._markers: collections.deque[tuple[int, Marker]] = collections.deque()
        self._kept: collections.deque[tuple[int, object, int]] = collections.deque()
        self._last_finished: Marker | None = None

    def mark(self) -> None:
        if self.marked < self.tick:
            self._markers.append((self.tick, self.queue.mark()))
            self.marked = self.tick
            if len(self._markers) > _UNPOLLED_MARKERS:
                self.reached(self._markers[_UNPOLLED_MARKERS // 2][0])

    def _first_from(self, tick: int) -> tuple[int, Marker]:
        if self.marked < tick:
            self._markers.append((self.tick, self.queue.mark()))
            self.marked = self.tick
        return self._markers[bisect.bisect_left(self._markers, tick, key=operator.itemgetter(0))]

    def marker_for(self, tick: int) -> Marker:
        """A marker that is done no earlier than operation `tick`."""
        if tick <= self.finished and self._last_finished is not None:
            return self._last_finished
        return self._first_from(tick)[1]

    def reached(self, tick: int) -> bool:
        """Whether operation `tick` has finished. It never waits."""
        if tick <= self.finished:
            return True
        tick, marker = self._first_from(tick)
        if not marker.done():
            return False
        self._last_finished = marker
        self.finish(tick)
        return True

    def finish(self, tick: int) -> None:
        self.finished = tick
        while self._markers and self._markers[0][0] <= tick:
            self._markers.popleft()
        while self._kept and self._kept[0][0] <= tick:
            self.kept_bytes -= self._kept.popleft()[2]
        if not self._kept:
            self.kept_bytes = 0

    def keep(self, host: object, nbytes: int) -> None:
        """Hold host memory until the newest operation has finished."""
        self._kept.append((self.tick, host, nbytes))
        self.kept_bytes += nbytes
