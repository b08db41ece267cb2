"""One stream's progress, as a count of the entries in its queue.

Operations leave no event behind. A marker is queued only when someone needs to know that a count
has been reached, or at once on a stream that its library may have destroyed by then.
Methods need the session's lock, unless they only read.
"""

from __future__ import annotations

import collections
from typing import Any

from saferes.backends.steps import Marker, Queue
from saferes.errors import UnsupportedError
from saferes.lifetime.record import Record
from saferes.native.zeroed import Zeroed

_UNPOLLED_MARKERS = 16
_MAX_KEPT_BYTES = 32 << 20
_MAX_FOLLOWED = 64


class Progress(Zeroed):
    tick: int  # Entries queued. It rises first, so an interrupt cannot hide one.
    marked: int
    finished: int
    released_stream: Record | None
    is_listed: bool  # Whether its session knows it. A guest is forgotten when it is idle.
    _kept_bytes: int
    _last_finished: Marker | None

    def __init__(self, queue: Queue, depth: int, owner: Any) -> None:
        self.owner = owner  # Its session's `Scheduler`.
        self.queue = queue
        self._window = depth // 4
        self._followed: dict[Progress, int] = {}  # How far it already waits for other streams.
        self._markers: list[Marker] = []
        self._kept: collections.deque[tuple[int, object, int]] = collections.deque()

    # The bound on queued work: a marker ends each window, and the fourth waits for the first.

    def must_wait_for(self) -> int:
        """The tick that must be reached before more is queued. 0 if there is room."""
        if self._kept_bytes > _MAX_KEPT_BYTES:
            return self.tick
        is_full = self.tick - self.finished >= 3 * self._window
        return self.tick - 2 * self._window if is_full else 0

    def end_operation(self, marks: bool) -> None:
        if marks or self.queue.may_go or self.tick - self.marked >= self._window:
            self._add_marker()
            self._poll()

    def mark(self) -> None:
        """Make sure that a marker follows all that is queued, if one can be had."""
        if self.marked < self.tick and self.can_tell(self.tick):
            self.end_operation(True)

    def _poll(self) -> None:
        if len(self._markers) > _UNPOLLED_MARKERS:
            marker = self._markers[_UNPOLLED_MARKERS // 2]
            self.reached(marker.tick)

    def can_tell(self, tick: int) -> bool:
        """A stream that is being captured takes no marker."""
        return tick <= self.marked or not self.queue.capture_id()

    def is_captured(self) -> bool:
        """Whether it may have work that no marker can tell of. A guest's is all counted."""
        has_more = not self.queue.is_guest or self.marked < self.tick
        return has_more and self.queue.capture_id() != 0

    def require_telling(self, tick: int) -> None:
        if not self.can_tell(tick):
            raise UnsupportedError(
                "this must follow work on a stream that is now being captured; "
                "synchronize() before the capture, or do this after it"
            )

    def marker_aside(self) -> Marker | None:
        """One that follows all the work, for which no count is changed."""
        if self.queue.is_guest and self.marked == self.tick:
            return self._markers[-1] if self._markers else None
        return None if self.queue.capture_id() else self.queue.mark()

    def _add_marker(self) -> None:
        self.tick += 1
        marker = self.queue.mark()
        marker.tick = self.tick
        self._markers.append(marker)
        self.marked = self.tick

    def _first_from(self, tick: int) -> Marker:
        if self.marked < tick:
            self.require_telling(tick)
            self._add_marker()
        return self._markers[self._count_before(tick)]

    def _count_before(self, tick: int) -> int:
        """As `bisect` would tell, without its Python numbers."""
        low, high = 0, len(self._markers)
        while low < high:
            middle = (low + high) >> 1
            marker = self._markers[middle]
            if marker.tick < tick:
                low = middle + 1
            else:
                high = middle
        return low

    def marker_for(self, tick: int) -> Marker:
        """A marker that is done no earlier than entry `tick`."""
        if tick <= self.finished and self._last_finished is not None:
            return self._last_finished
        return self._first_from(tick)

    def reached(self, tick: int) -> bool:
        """Whether entry `tick` has finished. It never waits."""
        if tick <= self.finished:
            return True
        if not self.can_tell(tick):
            return False
        marker = self._first_from(tick)
        if not marker.done():
            return False
        self._last_finished = marker
        self._finish(marker.tick)
        return True

    def is_idle(self) -> bool:
        return self.reached(self.marked) and self.reached(self.tick)

    def _finish(self, tick: int) -> None:
        self.finished = tick
        del self._markers[: self._count_before(tick + 1)]
        while self._kept and self._kept[0][0] <= tick:
            self._kept_bytes -= self._kept.popleft()[2]
        if not self._kept:
            self._kept_bytes = 0

    def close(self) -> None:
        """All its work is over."""
        self._finish(self.tick)
        self._followed.clear()

    def keep(self, host: object, nbytes: int) -> None:
        """Hold host memory until the newest entry has finished."""
        self._kept.append((self.tick, host, nbytes))
        self._kept_bytes += nbytes

    def follows(self, other: Progress, tick: int) -> bool:
        """Whether what is queued here from now on starts after entry `tick` of `other`."""
        return other is self or tick <= other.finished or tick <= self._followed.get(other, 0)

    def follow(self, other: Progress, tick: int) -> None:
        if self.follows(other, tick):
            return
        marker = other._first_from(tick)
        self.tick += 1
        self.queue.wait_for(marker)
        if len(self._followed) >= _MAX_FOLLOWED:
            self._followed.clear()  # That only costs waits that were not needed.
        self._followed[other] = marker.tick


Ticks = dict[Progress, int]
Points = list[tuple[Progress, int]] | None  # What `after=` names.
