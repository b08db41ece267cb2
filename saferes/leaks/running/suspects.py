"""A pile that looks like a leak, and what becomes of it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

from saferes.leaks.census import Origin, lost_to
from saferes.leaks.holders.custody import Custody, HeldBy
from saferes.leaks.reports.report import LineGrowth, ReportLine
from saferes.leaks.running.piles import Moment, Piles
from saferes.leaks.running.verdicts import Accusation
from saferes.lifetime import sites

_EXAMPLES = 9


class Suspect:
    def __init__(self, origin: Origin, accusation: Accusation, made: Callable[[], int]) -> None:
        self.origin = origin
        self._made = made
        self._accusations = 0
        self._died_at: float | None = None  # Unlike `gone_at`, this is exact.
        self.gone_at: Moment | None = None
        self._cleared_at: Moment | None = None
        self.next_search = 0.0
        self._held_by: HeldBy | None = None
        self._is_bounded = False
        # Whether its end is that of a function's variables, rather than the program's choice.
        self._goes_with_return = False
        self._member: weakref.ref[Any] | None = None
        self.accuse(accusation)

    def accuse(self, accusation: Accusation) -> None:
        records, start, end, objects, nbytes = accusation
        self._line = ReportLine.of(self.origin, records)
        seconds = max(end.seconds - start.seconds, 1e-6)
        self._rates = objects / seconds, nbytes / seconds
        self._examples = records[:: max(1, len(records) // _EXAMPLES)]
        self._is_replaced = not objects
        self._accusations += 1
        self.gone_at = self._cleared_at = None

    def wants_search(self, made: float) -> bool:
        """Much that looks like a leak at one sample, as a first forward pass does, is gone soon."""
        is_serious = self._accusations > 1 or 8 * self._line.objects > made
        return is_serious and made >= self.next_search

    def note_custody(self, custody: Custody) -> None:
        if custody.held_by is None:
            self._goes_with_return |= custody.is_unsure
            return
        if custody.evicts and self._held_by and not self._is_bounded:
            return  # It has outlived an unbounded holder, which was the leak.
        self._held_by, self._is_bounded = custody.held_by, custody.evicts
        self._goes_with_return = custody.function is not None
        self._member = self._died_at = None
        member = custody.member and custody.member()
        if member is not None and (function := custody.function) and not self._is_replaced:
            self._member = weakref.ref(member, lambda _: self._note_death(function))

    def _note_death(self, function: CodeType) -> None:
        self._goes_with_return = not any(code is function for code, _ in sites.whole_stack())
        self._died_at = self._made()

    def is_cleared(self, piles: Piles) -> bool:
        """For a sample that has not accused it. One may come while the pile is half freed."""
        if self._has_gone(piles):
            self.gone_at = self.gone_at or piles.now
            return False
        self.gone_at, self._cleared_at = None, self._cleared_at or piles.now
        return piles.now.made >= self._cleared_at.made + 1

    def _has_gone(self, piles: Piles) -> bool:
        """Whether it went all at once, and nothing has taken its place."""
        if 2 * sum(map(piles.has, self._examples)) > len(self._examples):
            return False
        successors = piles.pile_for(self._examples[0]).batches
        return not successors or successors[-1].seen < (self.gone_at or piles.now)

    def _was_released(self, now: Moment) -> bool:
        """A function that returns as the program ends has not freed its variables in time."""
        example = self._examples[0]
        if self.gone_at is None or lost_to(example):
            return False
        if example.ended is not None and not isinstance(example.ended[1], str):
            return True
        afterwards = now.made - (self._died_at or self.gone_at.made)
        return not self._goes_with_return or afterwards > now.made / 16

    def line(self, now: Moment) -> ReportLine:
        line = ReportLine(**vars(self._line))
        line.held_by = self._held_by
        if not self._is_bounded:
            line.growth = LineGrowth(
                line.objects, line.bytes, *self._rates, self._was_released(now)
            )
        return line
