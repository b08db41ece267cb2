"""A bounded history of samples, and the shape of steady growth in one."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Generic, TypeVar

T = TypeVar("T")

# A position, in rounds or seconds, and what was measured there.
Point = tuple[float, T]

PARTS = 6  # Growth is steady only if it shows in each of this many parts of a window.
WHOLE_RUN = (6 / 7,)  # As a share for `windows`. The first seventh is warm-up.
_CAPACITY = 128
_SLOWEST_FINISH = 0.7  # A cache slows down as it fills. A leak does not.


class Timeline(Generic[T]):
    """Samples of a whole run, however long: the longer it gets, the further apart they lie."""

    def __init__(self) -> None:
        self.points: list[Point[T]] = []
        self._spacing = 0.0

    def wants(self, position: float) -> bool:
        return not self.points or position > self.points[-1][0] + self._spacing

    def add(self, position: float, value: T) -> None:
        if len(self.points) >= _CAPACITY:
            self._spacing = (position - self.points[0][0]) / (_CAPACITY // 2)
            kept = self.points[:1]
            for point in self.points:
                if point[0] > kept[-1][0] + self._spacing * 0.75:
                    kept.append(point)
            self.points = kept
        self.points.append((position, value))

    def windows(self, shares: Sequence[float]) -> Iterator[list[Point[T]]]:
        """The last stretch of the run, for each share of its length that has enough samples."""
        positions = [position for position, _ in self.points]
        for share in shares if positions else ():
            window = self.points[_nearest(positions, positions[-1] * (1 - share)) :]
            if len(window) > PARTS:
                yield window


def _nearest(positions: Sequence[float], target: float) -> int:
    after = min(bisect.bisect(positions, target), len(positions) - 1)
    before = max(after - 1, 0)
    return before if target - positions[before] <= positions[after] - target else after


def boundaries(window: Sequence[Point[T]]) -> list[int]:
    """The indices that cut `window` into `PARTS` parts, as equal as its samples allow."""
    positions = [position for position, _ in window]
    step = (positions[-1] - positions[0]) / PARTS
    cuts = [0]
    for part in range(1, PARTS + 1):
        ideal = _nearest(positions, positions[0] + part * step)
        cuts.append(min(max(ideal, cuts[-1] + 1), len(window) - 1 - (PARTS - part)))
    return cuts


def slope(first: Point[float], last: Point[float]) -> float:
    return (last[1] - first[1]) / (last[0] - first[0])


def is_steady(points: Sequence[Point[float]]) -> bool:
    """Whether `points` rise at every step, and do not level off."""
    if any(later <= earlier for (_, earlier), (_, later) in pairwise(points)):
        return False
    middle = points[len(points) // 2]
    return slope(middle, points[-1]) >= _SLOWEST_FINISH * slope(points[0], middle)


def rising_floor(window: Sequence[Point[T]], read: Callable[[T], float]) -> float:
    """How fast the lowest values of a noisy series rise. Zero unless they do so steadily."""
    series = [(position, read(value)) for position, value in window]
    parts = [series[start + 1 : end + 1] for start, end in pairwise(boundaries(series))]
    floors = [series[0], *(min(part, key=lambda point: point[1]) for part in parts)]
    return slope(floors[0], floors[-1]) if is_steady(floors) else 0.0
