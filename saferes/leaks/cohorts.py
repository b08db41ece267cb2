"""The resources of one line, grouped by the sample that first saw them, and the shapes they make.

Counts alone mislead: sampled now and then, a sawtooth can look like a ramp. A leak leaves survivors
from every part of a stretch. A queue or a sawtooth leaves none from the early parts, and a cache
that has filled leaves none from the late.
"""

from __future__ import annotations

import bisect
import math
from collections import Counter
from collections.abc import Sequence

from saferes.leaks.timeline import PARTS, Point, is_steady, slope
from saferes.lifetime.record import Record

# Positions, each with the number of survivors that were born by then.
Curve = Sequence[Point[float]]

_EXCUSED = -math.inf
_LEAST_IN_STRETCH = 12  # Of a leak that shows only in part of the run.
_LEAST_PARTS = 3
_LONGEST_FILL = 400  # The rounds that a cache, a queue or a tooth may take to fill.
_WARMUP_PACE = 0.5  # Objects a round. Below it, a drop in pace may be chance.


class Cohorts:
    def __init__(self) -> None:
        self.born: dict[Record, float] = {}
        self._deaths: Counter[float] = Counter()  # By birth.
        self._last_loss = (-math.inf, math.inf)  # When, and the earliest birth among the dead.
        # Of those that went in a batch, as from a queue or a sawtooth.
        self._longest_stay = 0.0

    def note_deaths(self, births: Sequence[float], position: float) -> None:
        """Those with these `births`, oldest first, were found gone at `position`."""
        self._deaths.update(births)
        self._last_loss = position, births[0]
        if len(births) >= PARTS:
            self._longest_stay = max(self._longest_stay, position - births[PARTS - 1])

    def excuse(self, record: Record) -> None:
        """Treat `record` as if it had always been there."""
        self.born[record] = _EXCUSED

    def survivors(self, start: float, end: float) -> list[Record]:
        """Those born after `start` and by `end`, oldest first."""
        return [record for record, born in self.born.items() if start < born <= end]

    def curve(self, positions: Sequence[float]) -> Curve:
        births = sorted(self.born.values())
        return [(at, bisect.bisect(births, at)) for at in positions]

    def steady_stretch(self, cuts: Sequence[float], first_sample: float) -> Curve | None:
        """The settled part of the window with these `cuts`, if survivors pile up all through it."""
        length = cuts[-1] - cuts[0]
        earlier = max(first_sample, cuts[0] - length / 2)
        before, *curve = self.curve([earlier, *cuts])
        if not is_steady(curve) or is_slowing(curve, 0.9):
            return None
        # The newest parts also hold what is merely still in use.
        stay = self._longest_stay if 4 * self._deaths.total() > len(self.born) else 0
        settled = [point for point in curve[:-2] if point[0] <= cuts[-1] - stay]
        if len(settled) <= _LEAST_PARTS or _oldest_are_leaving(settled):
            return None
        if (stay and is_slowing(settled, 0.85)) or self._may_be_one_tooth(cuts[-1]):
            return None
        if self._longest_stay and settled[-1][0] <= _LONGEST_FILL and not _is_even(settled):
            return None  # A cache that slows down and a tooth that begins can add up to a ramp.
        # The last keys of a cache come at random, and a few of them can look steady by chance.
        has_past = cuts[0] - earlier > length / 3
        if has_past and slope(before, curve[0]) > 1.25 * slope(settled[0], settled[-1]):
            return None
        return settled

    def _may_be_one_tooth(self, now: float) -> bool:
        """Whether all that was older has gone, as when a loop starts in the middle of a tooth."""
        oldest = min(self.born.values())
        gone = sum(count for born, count in self._deaths.items() if born < oldest)
        return gone >= PARTS and now - oldest < _LONGEST_FILL

    def stretch_after_warmup(self, positions: Sequence[float]) -> Curve | None:
        """An even climb up to now that follows a much faster one: a cache, and then a leak."""
        curve = self.curve(positions)
        for start in range(2, len(curve) - _LEAST_PARTS):
            stretch = curve[start:]
            if _is_even(stretch):
                pace = max(slope(*curve[index : index + 2]) for index in (start - 2, start - 1))
                abrupt = pace > max(_WARMUP_PACE, 5 * slope(stretch[0], stretch[-1]))
                return stretch if abrupt else None
        return None

    def stretch_left_behind(self, positions: Sequence[float]) -> Curve | None:
        """An even climb of the few that stayed when a queue or a sawtooth let the others go."""
        living = Counter(self.born.values())
        # While a cache may still be filling, only a small minority that stays is suspect.
        thinned = [
            at
            for at in positions
            if self._deaths[at] > living[at] * (3 if at <= _LONGEST_FILL else 0.25)
        ]
        # The newest of these may have members that are only waiting their turn.
        for end in thinned[:-3:-1]:
            stretch = self.curve([at for at in positions if end / (PARTS + 1) <= at <= end])
            when, oldest = self._last_loss
            still_leaving = when == positions[-1] and oldest < end / 3
            if len(stretch) > PARTS and _is_even(stretch) and not still_leaving:
                return stretch
        return None


def _is_even(curve: Curve) -> bool:
    """Whether `curve` climbs like clockwork, which chance seldom does."""
    (start, first), gain = curve[0], curve[-1][1] - curve[0][1]
    rate, slack = slope(curve[0], curve[-1]), max(1, gain / 50)
    return gain >= _LEAST_IN_STRETCH and all(
        abs(count - first - rate * (at - start)) <= slack for at, count in curve
    )


def is_slowing(curve: Curve, share: float) -> bool:
    """Whether the second half climbs at under that `share` of the first one's pace."""
    first, last = curve[0], curve[-1]
    middle = min(curve[1:-1], key=lambda point: abs(2 * point[0] - first[0] - last[0]))
    rounded_up = last[0], last[1] + 1
    return slope(middle, rounded_up) < share * slope(first, middle)


def _oldest_are_leaving(curve: Curve) -> bool:
    """Whether the early parts have clearly fewer survivors than the later ones."""
    first, second, middle, last = curve[0], curve[1], curve[len(curve) // 2], curve[-1]
    few_of_the_oldest = slope(first, second) < 0.5 * slope(first, last)
    return few_of_the_oldest or slope(first, middle) < 0.6 * slope(middle, last)
