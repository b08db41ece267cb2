"""Finds the lines whose resources pile up.

Counts alone mislead: sampled now and then, a sawtooth can look like a ramp. So the tracker notes
when it first saw each resource. A leak leaves survivors from every part of a window. A queue or a
sawtooth leaves none from the early parts, and a cache that has filled leaves none from the late.
"""

from __future__ import annotations

import bisect
import collections
import gc
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from saferes.leaks import bounded
from saferes.leaks.census import Origin, collect_garbage, in_use
from saferes.leaks.timeline import (
    PARTS,
    Point,
    Timeline,
    boundaries,
    is_steady,
    rising_floor,
    slope,
)
from saferes.lifetime.ledger import records_below
from saferes.lifetime.record import Record

# The live objects and bytes of each origin.
Tally = dict[Origin, tuple[int, int]]
Window = Sequence[Point[Tally]]

_NOTHING = (0, 0)
_EXCUSED = -math.inf
_nbytes = operator.attrgetter("nbytes")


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

    def __init__(self, least_objects: int = PARTS) -> None:
        self._least = least_objects
        self._confirmed: set[Origin] = set()
        self._origins: dict[Record, Origin] = {}
        self._born: dict[Origin, dict[Record, float]] = {}
        self._timeline: Timeline[Tally] = Timeline()
        self._recent: collections.deque[Point[Tally]] = collections.deque(maxlen=PARTS + 1)

    def sample(self, position: float, records: Iterable[Record]) -> None:
        """Note the ledger's `records` at `position`, which must be past the last one."""
        live = set(in_use(records))
        # Set operations keep the cost per record low where most records stay, as weights do.
        for record in self._origins.keys() - live:
            self._forget(record)
        for record in live.difference(self._origins):
            origin = self._origins[record] = Origin.of(record)
            self._born.setdefault(origin, {})[record] = position
        tally = {o: (len(born), sum(map(_nbytes, born))) for o, born in self._born.items()}
        self._recent.append((position, tally))
        if self._timeline.wants(position):
            self._timeline.add(position, tally)

    def growing(self, shares: Sequence[float], *, lately: bool = False) -> list[Growth]:
        """What grew over those last `shares` of the run, or with `lately` over the last samples."""
        found = self._suspects(shares, lately)
        # These are slow, so they run only before an origin is first accused.
        for rule_out in (self._forget_garbage, self._excuse_bounded):
            if any(growth.origin not in self._confirmed for growth in found):
                rule_out()
                found = self._suspects(shares, lately)
        self._confirmed.update(growth.origin for growth in found)
        return found

    def _suspects(self, shares: Sequence[float], lately: bool) -> list[Growth]:
        found: dict[Origin, Growth] = {}
        for window in self._windows(shares, lately):
            first, last = window[0][1], window[-1][1]
            for origin, (objects, nbytes) in last.items():
                had_objects, had_bytes = first.get(origin, _NOTHING)
                if origin in found or (objects <= had_objects and nbytes <= had_bytes):
                    continue
                if objects - had_objects >= self._least:
                    growth = self._more_objects(origin, window)
                elif objects <= had_objects:
                    growth = self._larger_objects(origin, window)
                else:
                    continue
                if growth is not None:
                    found[origin] = growth
        return sorted(found.values(), key=lambda g: (-g.bytes_rate, -g.objects_rate, g.origin))

    def _forget(self, record: Record) -> None:
        origin = self._origins.pop(record)
        del self._born[origin][record]
        if not self._born[origin]:
            del self._born[origin]

    def _forget_garbage(self) -> None:
        if gc.isenabled():  # Otherwise garbage does pile up.
            collect_garbage()
        for record in self._origins.keys() - records_below():
            self._forget(record)

    def _excuse_bounded(self) -> None:
        for record in bounded.waiting_for_eviction(self._origins):
            self._born[self._origins[record]][record] = _EXCUSED

    def _windows(self, shares: Sequence[float], lately: bool) -> Iterator[Window]:
        if self._timeline.points and self._timeline.points[-1][0] == self._recent[-1][0]:
            yield from self._timeline.windows(shares)
        if lately and len(self._recent) > PARTS:
            yield list(self._recent)

    def _survivors(self, origin: Origin) -> list[tuple[float, Record]]:
        found = [(born, record) for record, born in self._born.get(origin, {}).items()]
        return sorted(found, key=lambda entry: entry[0])

    def _more_objects(self, origin: Origin, window: Window) -> Growth | None:
        start, end = window[0][0], window[-1][0]
        objects, nbytes = window[-1][1][origin]
        cuts = [window[index] for index in boundaries(window)]
        counts = [(at, tally.get(origin, _NOTHING)[0]) for at, tally in cuts]
        earlier = [t.get(origin, _NOTHING)[0] for at, t in self._timeline.points if at < start]
        if objects <= max([counts[-2][1], *earlier]):
            return None  # It has stopped, or has been this high before and came down.
        if _is_levelling_off(counts):
            return None
        survivors = self._survivors(origin)
        births = [born for born, _ in survivors]
        born_by = [(at, bisect.bisect(births, at)) for at, _ in cuts]
        # The newest parts also hold what is merely still in use.
        settled = born_by[:-2]
        if not is_steady(born_by) or _oldest_are_leaving(settled):
            return None
        rate = slope(settled[0], settled[-1])
        if objects - counts[0][1] < rate * (end - start) / 2:
            return None  # Old ones make way for the new.
        piled = [record for _, record in survivors[settled[0][1] : settled[-1][1]]]
        bytes_rate = rate * sum(record.nbytes for record in piled) / len(piled)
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


def _is_levelling_off(counts: Sequence[Point[float]]) -> bool:
    """Whether the count slows down by more than chance explains, as a filling cache does."""
    span = counts[3][0] - counts[1][0]
    early, late = slope(counts[1], counts[3]) * span, slope(counts[-3], counts[-1]) * span
    return late < 0.8 * early and early - late > 1.5 * math.sqrt(abs(early + late))


def _oldest_are_leaving(born_by: Sequence[Point[float]]) -> bool:
    """Whether the early parts have clearly fewer survivors than the later ones."""
    first, second, middle, last = born_by[0], born_by[1], born_by[len(born_by) // 2], born_by[-1]
    few_of_the_oldest = slope(first, second) < 0.5 * slope(first, last)
    return few_of_the_oldest or slope(first, middle) < 0.6 * slope(middle, last)
