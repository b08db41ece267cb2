"""Finds the lines whose resources pile up.

Counts alone mislead: sampled now and then, a sawtooth can look like a ramp. So the tracker notes
when it first saw each resource. A leak leaves survivors from every part of a window. A queue or a
sawtooth leaves none from the early parts, and a cache that has filled leaves none from the late.
"""

from __future__ import annotations

import bisect
import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from saferes.leaks import bounded
from saferes.leaks.census import Origin, collect_garbage, in_use
from saferes.leaks.timeline import PARTS, Point, Timeline, boundaries, is_steady, rising_floor
from saferes.lifetime.ledger import records_below
from saferes.lifetime.record import Record

# The live objects and bytes of each origin.
Tally = dict[Origin, tuple[int, int]]
Window = Sequence[Point[Tally]]

_NOTHING = (0, 0)
_EXCUSED = -math.inf


@dataclass(frozen=True)
class Growth:
    """One origin's growth between the positions `start` and `end`. Rates are per position."""

    origin: Origin
    start: float
    end: float
    objects_rate: float
    bytes_rate: float
    objects: int
    bytes: int
    example: Record  # One of the resources that piled up.


class Tracker:
    """Samples the ledger. It remembers a bounded history, and one entry per live resource."""

    def __init__(self) -> None:
        self._first_seen: dict[Record, tuple[Origin, float]] = {}
        self._timeline: Timeline[Tally] = Timeline()
        self._recent: collections.deque[Point[Tally]] = collections.deque(maxlen=PARTS + 1)

    def sample(self, position: float, records: Iterable[Record]) -> None:
        """Note the ledger's `records` at `position`, which must be past the last one."""
        earlier = self._first_seen
        self._first_seen = {
            record: earlier.get(record) or (Origin.of(record), position)
            for record in in_use(records)
        }
        tally: Tally = {}
        for record, (origin, _) in self._first_seen.items():
            objects, nbytes = tally.get(origin, _NOTHING)
            tally[origin] = (objects + 1, nbytes + record.nbytes)
        self._recent.append((position, tally))
        if self._timeline.wants(position):
            self._timeline.add(position, tally)

    def growing(self, shares: Sequence[float], *, lately: bool = False) -> list[Growth]:
        """What grew over those last `shares` of the run, or with `lately` over the last samples."""
        found: dict[Origin, Growth] = {}
        for window in self._windows(shares, lately):
            first, last = window[0][1], window[-1][1]
            for origin, (objects, nbytes) in last.items():
                had_objects, had_bytes = first.get(origin, _NOTHING)
                if origin in found or (objects <= had_objects and nbytes <= had_bytes):
                    continue
                if objects - had_objects >= PARTS:
                    growth = self._more_objects(origin, window)
                else:
                    growth = self._larger_objects(origin, window)
                if growth is not None:
                    found[origin] = growth
        return sorted(found.values(), key=lambda g: (-g.bytes_rate, -g.objects_rate, g.origin))

    def forget_garbage(self) -> None:
        """Drop what only reference cycles hold. This is slow."""
        collect_garbage()
        left = set(records_below())
        self._first_seen = {r: seen for r, seen in self._first_seen.items() if r in left}

    def excuse_bounded(self) -> None:
        """Stop counting what sits in a bounded container that is still filling. This is slow."""
        for record in bounded.waiting_for_eviction(self._first_seen):
            self._first_seen[record] = (self._first_seen[record][0], _EXCUSED)

    def _windows(self, shares: Sequence[float], lately: bool) -> Iterator[Window]:
        if self._timeline.points and self._timeline.points[-1][0] == self._recent[-1][0]:
            yield from self._timeline.windows(shares)
        if lately and len(self._recent) > PARTS:
            yield list(self._recent)

    def _survivors(self, origin: Origin) -> list[tuple[float, Record]]:
        found = [(born, r) for r, (source, born) in self._first_seen.items() if source == origin]
        return sorted(found, key=lambda entry: entry[0])

    def _more_objects(self, origin: Origin, window: Window) -> Growth | None:
        start, end = window[0][0], window[-1][0]
        objects, nbytes = window[-1][1][origin]
        gained = objects - window[0][1].get(origin, _NOTHING)[0]
        if any(
            at < start and t.get(origin, _NOTHING)[0] >= objects for at, t in self._timeline.points
        ):
            return None  # It has been this high before, and came down.
        survivors = self._survivors(origin)
        births = [born for born, _ in survivors]
        cuts = [window[index][0] for index in boundaries(window)]
        born_by = [(cut, bisect.bisect(births, cut)) for cut in cuts]
        if not is_steady(born_by):
            return None
        # The newest parts also hold what is merely still in use, so the rate leaves them out.
        (_, first), (_, second), (settled, last) = born_by[0], born_by[1], born_by[-3]
        rate = (last - first) / (settled - start)
        oldest_are_leaving = (second - first) / (cuts[1] - start) < rate / 2
        if oldest_are_leaving or gained < rate * (end - start) / 2:
            return None
        piled = [record for _, record in survivors[first:last]]
        bytes_rate = sum(record.nbytes for record in piled) / (settled - start)
        return Growth(origin, start, end, rate, bytes_rate, objects, nbytes, piled[0])

    def _larger_objects(self, origin: Origin, window: Window) -> Growth | None:
        """One resource that is replaced by an ever larger one. Sizes that vary never count."""
        sizes = [tally.get(origin, _NOTHING)[1] for _, tally in self._timeline.points]
        if any(later < earlier for earlier, later in pairwise(sizes)):
            return None
        rate = rising_floor(window, lambda tally: tally.get(origin, _NOTHING)[1])
        survivors = self._survivors(origin) if rate else []
        if not survivors:
            return None
        start, end = window[0][0], window[-1][0]
        return Growth(origin, start, end, 0.0, rate, *window[-1][1][origin], survivors[-1][1])
