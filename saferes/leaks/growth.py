"""Finds the lines whose resources pile up."""

from __future__ import annotations

import collections
import gc
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from saferes.leaks.census import Origin, collect_garbage, in_use
from saferes.leaks.cohorts import Cohorts, Curve
from saferes.leaks.holders import custody
from saferes.leaks.timeline import (
    PARTS,
    Point,
    Timeline,
    boundaries,
    rising_floor,
    slope,
)
from saferes.lifetime.ledger import records_below
from saferes.lifetime.record import Record

# The live objects and bytes of each origin.
Tally = dict[Origin, tuple[int, int]]
Window = Sequence[Point[Tally]]

_NOTHING = (0, 0)
_nbytes = operator.attrgetter("nbytes")


@dataclass(frozen=True)
class Growth:
    """How fast one origin grows, per position."""

    origin: Origin
    objects_rate: float
    bytes_rate: float


class GrowthTracker:
    """Samples the ledger. It remembers a bounded history, and one entry per live resource.

    Between the `young` positions it also looks for a leak that hides behind a warm-up, a queue
    or a sawtooth on its own line. Later the leak outweighs those.
    """

    def __init__(self, young: tuple[float, float]) -> None:
        self._young = young
        self._confirmed: set[Origin] = set()
        self._origins: dict[Record, Origin] = {}
        self._cohorts: dict[Origin, Cohorts] = collections.defaultdict(Cohorts)
        self._timeline: Timeline[Tally] = Timeline()
        self._recent: collections.deque[Point[Tally]] = collections.deque(maxlen=PARTS + 1)

    @property
    def is_flat(self) -> bool:
        """Whether the last two samples agree."""
        return len(self._recent) > 1 and self._recent[-1][1] == self._recent[-2][1]

    def sample(self, position: float, records: Iterable[Record]) -> None:
        """Note the ledger's `records` at `position`, which must be past the last one."""
        live = set(in_use(records))
        # Set operations keep the cost per record low where most records stay, as weights do.
        gone = self._origins.keys() - live
        for record in live.difference(self._origins):
            origin = self._origins[record] = Origin.of(record)
            self._cohorts[origin].born[record] = position
        if gone and position <= self._young[1]:
            self._note_deaths(gone, position)
        self._forget(gone)
        tally = {o: (len(c.born), sum(map(_nbytes, c.born))) for o, c in self._cohorts.items()}
        self._recent.append((position, tally))
        if self._timeline.wants(position):
            self._timeline.add(position, tally)

    def growing(self, shares: Sequence[float], *, lately: bool = False) -> list[Growth]:
        """What grew over those last `shares` of the run, or with `lately` over the last samples."""
        found = self._suspects(shares, lately)
        # These are slow, so they run only before an origin is first accused.
        for rule_out in (self._forget_garbage, self._excuse_bounded):
            if unconfirmed := [g.origin for g in found if g.origin not in self._confirmed]:
                rule_out(unconfirmed)
                found = self._suspects(shares, lately)
        self._confirmed.update(growth.origin for growth in found)
        return found

    def records_of(self, origin: Origin) -> list[Record]:
        return list(self._cohorts[origin].born)

    def _suspects(self, shares: Sequence[float], lately: bool) -> list[Growth]:
        found: dict[Origin, Growth] = {}
        for window in self._windows(shares, lately):
            first, last = window[0][1], window[-1][1]
            for origin, (objects, nbytes) in last.items():
                had_objects, had_bytes = first.get(origin, _NOTHING)
                if objects <= had_objects and nbytes <= had_bytes:
                    continue
                if origin in found or origin not in self._cohorts:  # It may have been garbage.
                    continue
                if objects - had_objects >= PARTS:
                    growth = self._more_objects(origin, window)
                elif objects <= had_objects:
                    growth = self._larger_objects(origin, window)
                else:
                    continue
                if growth is not None:
                    found[origin] = growth
        if self._recent and self._young[0] <= self._recent[-1][0] <= self._young[1]:
            for origin in self._cohorts.keys() - found.keys():
                if growth := self._hidden_objects(origin):
                    found[origin] = growth
        return sorted(found.values(), key=lambda g: (-g.bytes_rate, -g.objects_rate, g.origin))

    def _note_deaths(self, records: Iterable[Record], position: float) -> None:
        births = collections.defaultdict(list)
        for record in records:
            origin = self._origins[record]
            # What was there before the loop says nothing about the loop.
            if (born := self._cohorts[origin].born[record]) > self._timeline.points[0][0]:
                births[origin].append(born)
        for origin, dead in births.items():
            self._cohorts[origin].note_deaths(sorted(dead), position)

    def _forget(self, records: Iterable[Record]) -> None:
        for record in records:
            origin = self._origins.pop(record)
            born = self._cohorts[origin].born
            del born[record]
            if not born:
                del self._cohorts[origin]

    def _forget_garbage(self, _: Sequence[Origin]) -> None:
        if gc.isenabled():  # Otherwise garbage does pile up.
            collect_garbage()
        self._forget(self._origins.keys() - records_below())

    def _excuse_bounded(self, origins: Sequence[Origin]) -> None:
        """A bounded container that is still filling grows just as a leak does."""
        found = custody.search([self.records_of(origin) for origin in origins])
        for origin, holder in zip(origins, found, strict=True):
            for record in holder.held if holder.room else ():
                self._cohorts[origin].excuse(record)

    def _windows(self, shares: Sequence[float], lately: bool) -> Iterator[Window]:
        if self._timeline.points and self._timeline.points[-1][0] == self._recent[-1][0]:
            yield from self._timeline.windows(shares)
        if lately and len(self._recent) > PARTS:
            yield list(self._recent)

    def _more_objects(self, origin: Origin, window: Window) -> Growth | None:
        start, end = window[0][0], window[-1][0]
        objects = window[-1][1][origin][0]
        cuts = [window[index] for index in boundaries(window)]
        counts = [(at, tally.get(origin, _NOTHING)[0]) for at, tally in cuts]
        earlier = [t.get(origin, _NOTHING)[0] for at, t in self._timeline.points if at < start]
        if objects <= max([counts[-2][1], *earlier]):
            return None  # It has stopped, or has been this high before and came down.
        cohorts, first_sample = self._cohorts[origin], self._timeline.points[0][0]
        stretch = cohorts.steady_stretch([at for at, _ in cuts], first_sample)
        if stretch is None:
            return None
        if objects - counts[0][1] < slope(stretch[0], stretch[-1]) * (end - start) / 2:
            return None  # Old ones make way for the new.
        return self._piling_up(origin, stretch)

    def _hidden_objects(self, origin: Origin) -> Growth | None:
        cohorts, points = self._cohorts[origin], self._timeline.points
        counts = [tally.get(origin, _NOTHING)[0] for _, tally in points]
        if counts[-1] == counts[-2] or counts[-1] - counts[0] < PARTS:
            return None
        positions = [at for at, _ in points]
        stretch = cohorts.stretch_left_behind(positions)
        if stretch is None and counts[-1] > max(counts[:-1]):
            stretch = cohorts.stretch_after_warmup(positions)
        return None if stretch is None else self._piling_up(origin, stretch)

    def _piling_up(self, origin: Origin, stretch: Curve) -> Growth:
        piled = self._cohorts[origin].survivors(stretch[0][0], stretch[-1][0])
        rate = slope(stretch[0], stretch[-1])
        bytes_rate = rate * sum(map(_nbytes, piled)) / len(piled)
        return Growth(origin, rate, bytes_rate)

    def _larger_objects(self, origin: Origin, window: Window) -> Growth | None:
        """One resource that is replaced by an ever larger one. Sizes that vary never count."""
        sizes = [tally.get(origin, _NOTHING)[1] for _, tally in self._timeline.points]
        if any(later < earlier for earlier, later in pairwise(sizes)):
            return None
        rate = rising_floor(window, lambda tally: tally.get(origin, _NOTHING)[1])
        if not rate:
            return None
        return Growth(origin, 0.0, rate)
