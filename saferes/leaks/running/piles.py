"""The resources of each call path of a whole program, grouped by the sample that first saw them."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from saferes.leaks.census import Origin
from saferes.lifetime.ledger import path_of
from saferes.lifetime.record import Record

_STAY_IS_MISSED_BY = 1.5  # Samples seldom catch a queue or a batch at its largest.


class Moment(NamedTuple):
    made: float  # The program has no rounds, so its progress is the resources that it has made.
    seconds: float
    busy_seconds: float  # Of the processor, without the watcher's own.


@dataclass(eq=False)
class Batch:
    """What was made between two samples, and is still there."""

    since: Moment
    seen: Moment
    records: dict[Record, None] = field(default_factory=dict)
    pile_then: int = 0


def records_in(batches: Sequence[Batch]) -> list[Record]:
    return [record for batch in batches for record in batch.records]


def count_in(batches: Sequence[Batch]) -> int:
    return sum(len(batch.records) for batch in batches)


class Pile:
    """Of one origin by one route, so that a model's output cannot hide among its temporaries."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.batches: list[Batch] = []
        self.most_gone = 0  # The most that were live together, and have all gone since.
        self.longest_stay = 0.0
        self.turnovers = 0  # The samples in a row at which old members made way for the new.
        # The largest member, each time that it was larger than any before.
        self.record_sizes: collections.deque[tuple[Moment, int]] = collections.deque(maxlen=64)

    def records(self) -> list[Record]:
        return records_in(self.batches)

    def note_losses(self) -> None:
        left = 0
        for batch in self.batches:
            left += len(batch.records)
            self.most_gone = max(self.most_gone, batch.pile_then - left)
        self.batches = [batch for batch in self.batches if batch.records]

    def note_batch(self, batch: Batch, old_ones_gone: int) -> None:
        self.turnovers = self.turnovers + 1 if old_ones_gone >= 0.8 * len(batch.records) else 0
        batch.pile_then = count_in(self.batches)
        largest = max(record.nbytes for record in batch.records)
        if self.record_sizes and largest < self.record_sizes[0][1]:
            self.record_sizes.clear()
        if not self.record_sizes or largest > self.record_sizes[-1][1]:
            self.record_sizes.append((batch.seen, largest))

    @property
    def most_passing(self) -> float:
        return _STAY_IS_MISSED_BY * self.most_gone

    def settled(self, now: Moment) -> list[Batch]:
        """Without the newest, if as many have come and gone before, and stayed as long."""
        batches, passing = self.batches[:], self.most_passing
        while batches and passing > 0 and now.made - batches[-1].seen.made <= 2 * self.longest_stay:
            if len(batches[-1].records) > 2 * passing:
                break
            passing -= len(batches.pop().records)
        return batches


class Piles:
    """Its size follows the live resources and the call paths, and not the length of the run."""

    def __init__(self, start: Moment) -> None:
        self.now = start
        self._piles: dict[tuple[Origin, int], Pile] = {}
        # For each call path, the first and the last sample that saw it make something.
        self._busy: dict[object, tuple[float, float]] = {}
        self._homes: dict[Record, tuple[Pile, Batch]] = {}

    def sample(self, now: Moment, records: Iterable[Record], making: object = None) -> None:
        """`making` is the call path that is about to make a resource."""
        before = self.now
        # Threads can leave two samples with one count, and a slope needs two positions.
        now = self.now = now._replace(made=max(now.made, before.made + 1 / 64))
        live = dict.fromkeys(records)
        old_ones_gone: collections.Counter[Pile] = collections.Counter()
        for record in self._homes.keys() - live.keys():
            pile, batch = self._homes.pop(record)
            batch.records.pop(record, None)
            pile.longest_stay = max(pile.longest_stay, now.made - batch.since.made)
            old_ones_gone[pile] += 2 * batch.seen.made < pile.batches[0].seen.made + before.made
        for pile in old_ones_gone:
            pile.note_losses()

        fresh: dict[Pile, Batch] = {}
        for record in [record for record in live if record not in self._homes]:
            if (pile := self.pile_for(record)) not in fresh:
                fresh[pile] = Batch(before, now)
                pile.batches.append(fresh[pile])
            fresh[pile].records[record] = None
            self._homes[record] = pile, fresh[pile]
        for pile, batch in fresh.items():
            pile.note_batch(batch, old_ones_gone[pile])
        for path in [pile.origin.path for pile in fresh] + ([making] if making else []):
            self._busy[path] = self._busy.get(path, (now.made,))[0], now.made

    def has(self, record: Record) -> bool:
        return record in self._homes

    def pile_for(self, record: Record) -> Pile:
        key = Origin.of(record), path_of(record).route
        return self._piles.get(key) or self._piles.setdefault(key, Pile(key[0]))

    @property
    def has_seen_any(self) -> bool:
        return bool(self._piles)

    def occupied(self) -> Iterator[Pile]:
        return (pile for pile in self._piles.values() if pile.batches)

    def records_of(self, origin: Origin) -> list[Record]:
        """By all its routes."""
        piles = (pile for pile in self.occupied() if pile.origin == origin)
        return [record for pile in piles for record in pile.records()]

    def goes_on(self, before: float, after: float) -> bool:
        """Whether a call path that was busy `before` one point was so `after` another."""
        return any(first < before and last > after for first, last in self._busy.values())
