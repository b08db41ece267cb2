"""Whether a pile is a leak: whether it grew for as long as its loop ran, and was no set-up."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from saferes.leaks import wording
from saferes.leaks.census import Origin, stack_of
from saferes.leaks.cohorts import Curve, is_slowing
from saferes.leaks.running.piles import Batch, Moment, Pile, Piles, count_in, records_in
from saferes.lifetime import authors
from saferes.lifetime.record import Record

LARGE_BYTES = 8 << 20
# A stretch in which fewer resources are made than this is short, and may well be set-up.
SHORT_STRETCH = 100
_MANY, _FEW = 16, 4
_MOST_ALIKE_IN_ONE_CALL = 256  # More than a model has weights of one size.


class Accusation(NamedTuple):
    records: list[Record]
    start: Moment
    end: Moment
    gained_objects: int
    gained_bytes: int


def accusations(piles: Piles) -> dict[Origin, Accusation]:
    found = collections.defaultdict(list)
    cleared = collections.defaultdict(list)
    for pile in piles.occupied():
        origin = pile.origin
        batches = pile.settled(piles.now) if pile.turnovers < 2 else []  # Else it is a full cache.
        more = _more_objects(batches, piles, _still_climbing(pile, batches))
        if accusation := more or _larger_objects(pile, piles.now):
            found[origin].append(accusation._replace(records=pile.records()))
        elif batches:
            cleared[wording.source_of(*origin[:2]) or origin[:2], origin.kind].append(batches)
    for shares in cleared.values():
        if accusation := _spread_over_piles(shares, piles):
            found[_common_origin(accusation.records)].append(accusation)
    return {origin: _joined(parts) for origin, parts in found.items()}


def _joined(parts: Sequence[Accusation]) -> Accusation:
    records, starts, ends, objects, nbytes = zip(*parts, strict=True)
    return Accusation(
        [*itertools.chain(*records)], min(starts), max(ends), sum(objects), sum(nbytes)
    )


def _common_origin(records: Sequence[Record]) -> Origin:
    steps = zip(*(Origin.of(record).callers for record in records), strict=False)
    shared = itertools.takewhile(lambda step: len(set(step)) == 1, steps)
    return Origin.of(records[0])._replace(callers=tuple(step[0] for step in shared))


def _spread_over_piles(shares: list[list[Batch]], piles: Piles) -> Accusation | None:
    """One line may leak a little for each of many callers or routes, or in each run of a cell."""
    small = [batches for batches in shares if count_in(batches) < _MANY]
    if len(small) < 2 or (len(small) < _FEW and not _take_turns(small)):
        return None
    merged: dict[Moment, Batch] = {}
    for batch in itertools.chain(*(b for b in small if not _is_one_call(records_in(b)[0]))):
        merged.setdefault(batch.seen, Batch(batch.since, batch.seen)).records |= batch.records
    return _more_objects([merged[moment] for moment in sorted(merged)], piles)


def _take_turns(shares: list[list[Batch]]) -> bool:
    """As in one loop. A few that come one after another each set something up."""
    pairs = itertools.combinations(shares, 2)
    return any(max(a[0].since, b[0].since) < min(a[-1].since, b[-1].since) for a, b in pairs)


def _is_one_call(record: Record) -> bool:
    return authors.runs_once(stack_of(record))


def _was_built_by_one_call(record: Record, stretch: float, piles: Piles) -> bool:
    """As a model is, by a loop inside a library. Without such a loop, `map` may be the caller."""
    if not _is_one_call(record):
        return False
    origin, stack = Origin.of(record), stack_of(record)
    records = piles.records_of(origin)
    if stretch >= 8 * len(records):
        return False
    if not stack[-1][1]:  # A C library.
        return len(records) < _MOST_ALIKE_IN_ONE_CALL
    deeper = stack[stack.index(origin.path[0]) + 1 :]
    alike = max(collections.Counter(record.nbytes for record in records).values())
    return alike < _MOST_ALIKE_IN_ONE_CALL and any(authors.may_be_in_loop(*x) for x in deeper)


def _climb(batches: Sequence[Batch], count: int) -> Iterator[tuple[Batch, int]]:
    """Each batch with the total so far. The last tenth is left out, as it may be stragglers."""
    total = 0
    for batch in batches:
        total += len(batch.records)
        yield batch, total
        if total >= 0.9 * count:
            return


def _still_climbing(pile: Pile, settled: Sequence[Batch]) -> float:
    """The stretch of the newest members. That they may be passing is no sign of levelling off."""
    newest = pile.batches[len(settled) :]
    if not (settled and newest) or count_in(pile.batches) <= 2 * pile.most_passing:
        return 0
    # A sample that finds more than can be passing has found growth since the one before.
    start = newest[0].since if count_in(newest) > pile.most_passing else newest[0].seen
    stretch, earlier = newest[-1].seen.made - start.made, start.made - settled[0].since.made
    # A full cache that replaces an entry now and then is far slower than it was while it filled.
    return stretch if 2 * count_in(newest) * earlier >= count_in(settled) * stretch else 0


def _more_objects(batches: Sequence[Batch], piles: Piles, climbing: float = 0) -> Accusation | None:
    count = count_in(batches)
    if count < _FEW:
        return None
    climb = list(_climb(batches, count))
    start, end, now = batches[0].since, climb[-1][0].seen, piles.now
    end = end._replace(made=end.made + climbing)
    stretch, after = end.made - start.made, now.made - end.made
    if after > stretch / 2 and (
        _is_set_up(stretch, after) or _levelled_off(end, stretch, batches[-1], piles)
    ):
        return None
    if _levels_off([(batch.seen.made, total) for batch, total in climb]):
        return None
    records = records_in(batches)
    nbytes = sum(record.nbytes for record in records)
    if count < _MANY and not _few_still_matter(count, nbytes, len(batches), stretch):
        return None
    # A program can also work for long without making anything.
    busy_after = now.busy_seconds - batches[-1].seen.busy_seconds
    growing = end.seconds - batches[0].seen.seconds
    if stretch < SHORT_STRETCH and busy_after > max(1, 20 * growing):
        return None
    if _was_built_by_one_call(records[0], stretch, piles):
        return None
    return Accusation(records, start, batches[-1].seen, count, nbytes)


def _few_still_matter(count: int, nbytes: int, batches: int, stretch: float) -> bool:
    """They must be large, or come one by one with work between: the smaller, the more of that."""
    if nbytes >= LARGE_BYTES * (1 if count >= 2 * _FEW else count) and count > _FEW:
        return True
    if nbytes >= LARGE_BYTES // 8:
        return batches >= _FEW and stretch >= 3 * count
    return nbytes > 0 and batches >= 2 * _FEW and stretch >= SHORT_STRETCH


def _is_set_up(stretch: float, after: float) -> bool:
    """The longer a stretch is, the more work must follow before it passes for set-up."""
    return after > stretch * min(stretch / 20, 8)


def _levelled_off(end: Moment, stretch: float, last: Batch, piles: Piles) -> bool:
    """Whether its loop went on without it, as after a warm-up or once a cache is full."""
    later = end.made + stretch / 2
    if last.since.made <= later:  # A late sample finds the loop's last round, however old it is.
        later = max(later, last.seen.made)
    return piles.goes_on(end.made, later)


def _levels_off(curve: Curve) -> bool:
    """A cache slows down all the way. A leak that follows a warm-up does so only once."""
    curve = _without_pause(curve)
    if len(curve) < _FEW:
        return False
    late = [point for point in curve if 3 * point[0] >= 2 * curve[0][0] + curve[-1][0]]
    return is_slowing(curve, 0.7) and (len(late) < 3 or is_slowing(late, 0.75))


def _without_pause(curve: Curve) -> Curve:
    """One long stretch of other work, such as a validation, is no sign of slowing down."""
    for index, ((start, low), (end, high)) in enumerate(itertools.pairwise(curve), 1):
        if 2 * (end - start) > curve[-1][0] - curve[0][0]:
            if 2 * (high - low) > curve[-1][1]:
                return []  # No pause, but a gap between samples, which hides the shape.
            later = curve[index + 1 :]
            return [*curve[:index], *((at - end + start, n - high + low) for at, n in later)]
    return curve


def _larger_objects(pile: Pile, now: Moment) -> Accusation | None:
    """One resource that is replaced by an ever larger one, as by concatenating."""
    sizes = list(pile.record_sizes)
    if len(sizes) < 2 * _FEW:
        return None
    (start, first), (end, last) = sizes[0], sizes[-1]
    records = pile.records()
    has_stopped = now.made - end.made > (end.made - start.made) / 4
    if has_stopped or max(record.nbytes for record in records) < last:
        return None
    if is_slowing([(moment.made, size) for moment, size in sizes], 0.7):
        return None  # Sizes that vary set new records ever more seldom.
    return Accusation(records, start, end, 0, last - first)
