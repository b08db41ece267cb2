"""Leak checks for a block and for a loop."""

from __future__ import annotations

import collections
import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Literal, TypeVar

from saferes.errors import ArgumentError, LeakError
from saferes.leaks import wording
from saferes.leaks.census import Baseline, Origin
from saferes.leaks.growth import Growth, Tracker
from saferes.leaks.outside import Gauge, free_bytes
from saferes.leaks.timeline import PARTS, WHOLE_RUN
from saferes.lifetime import sites
from saferes.lifetime.ledger import records_below
from saferes.lifetime.owner import whole_number

T = TypeVar("T")

# The later the first verdict, the larger the caches and queues that have filled by then.
_FIRST_VERDICT = 480
_SHORTEST_LOOP = 32
_STRIDE = 73
_EVERY_SCALE = (*WHOLE_RUN, 1 / 2, 1 / 4, 1 / 8)


class LeakWarning(RuntimeWarning):
    """`watch` saw steady growth, and was told not to raise or cannot name the line."""


@contextlib.contextmanager
def no_leaks() -> Iterator[None]:
    """Raise `LeakError` if something made during the block, by any thread, is live after it.

    Garbage and saferes's own caches do not count. An exception from the block passes unchanged.
    """
    baseline = Baseline()
    yield
    if leaked := baseline.leaked():
        raise LeakError(wording.describe_leftovers(leaked, "the block"))


def watch(
    iterable: Iterable[T], *, on_leak: Literal["raise", "warn"] = "raise", warmup: int = 0
) -> Iterator[T]:
    """Yield the items of `iterable`, and raise `LeakError` if resources pile up between them.

    The first verdict comes within 500 rounds, or at the end of a shorter loop. `warmup` rounds go
    by first, unwatched. With `on_leak="warn"` each growing line gives one `LeakWarning` instead.
    Memory that grows outside saferes always only warns.
    """
    if on_leak not in ("raise", "warn"):
        raise ArgumentError(f'on_leak must be "raise" or "warn", not {on_leak!r}')
    watcher = _Watcher(on_leak == "raise", whole_number("warmup", warmup))
    if not isinstance(iterable, Iterable) and not hasattr(iterable, "__getitem__"):
        raise ArgumentError(
            f"watch() needs the loop's iterable, such as range(n), not {type(iterable).__name__}"
        )
    return watcher.rounds(iter(iterable))


class _Watcher:
    def __init__(self, raises: bool, warmup: int) -> None:
        self._raises = raises
        self._warmup = warmup
        self._loop = sites.caller()
        self._tracker = Tracker()
        self._gauge = Gauge()
        self._reported: set[Origin | str] = set()
        self._ledger_sizes: collections.deque[int] = collections.deque(maxlen=PARTS + 2)
        self._sampled = 0

    def rounds(self, items: Iterator[T]) -> Iterator[T]:
        done, due = -self._warmup, 4
        for item in items:
            yield item
            done += 1
            if done == due:
                due += self._check(done)
        if done >= _SHORTEST_LOOP and self._sampled < _FIRST_VERDICT:
            if done > self._sampled:
                self._measure(done)
            self._judge_ledger(WHOLE_RUN, lately=False, done=done)
            self._judge_outside(WHOLE_RUN)

    def _measure(self, done: int) -> bool:
        """Gives whether memory was sampled too."""
        self._sampled = done
        records = records_below()
        self._ledger_sizes.append(len(records))
        self._tracker.sample(done, records)
        if gauged := self._gauge.timeline.wants(done):
            self._gauge.sample(done, records, free_bytes())
        return gauged

    def _check(self, done: int) -> int:
        """Gives the number of rounds until the next check."""
        gauged = self._measure(done)
        if done < _FIRST_VERDICT:
            return min(max(done // 4, 4), _STRIDE)
        settled = done >= 2 * _FIRST_VERDICT
        shares = _EVERY_SCALE if settled else WHOLE_RUN
        self._judge_ledger(shares, lately=done >= _FIRST_VERDICT + _STRIDE, done=done)
        if gauged:
            self._judge_outside(shares[:2])
        # A sample costs in proportion to the ledger, so a large one is sampled less often.
        # Going by its recent minimum keeps a new leak from slowing its own discovery.
        return max(_STRIDE, 2 * min(self._ledger_sizes))

    def _judge_ledger(self, shares: tuple[float, ...], lately: bool, done: int) -> None:
        growing = self._tracker.growing(shares, lately=lately)
        found = [growth for growth in growing if growth.origin not in self._reported]
        if not found:
            return
        self._reported.update(growth.origin for growth in found)
        message = (
            f"resources pile up in the loop at {wording.printable(sites.show(self._loop))}, "
            f"after {done + self._warmup:,} rounds\n"
            f"{wording.listing([_describe(growth) for growth in found])}\n"
            "Release them in each round, or stop keeping them. "
            "If they are a cache that is still filling, give watch() a longer warmup=."
        )
        if self._raises:
            raise LeakError(message)
        self._warn(message)

    def _judge_outside(self, shares: tuple[float, ...]) -> None:
        for growth in self._gauge.growing(shares):
            if growth.memory not in self._reported:
                self._reported.add(growth.memory)
                self._warn(wording.describe_outside(growth, "round"))

    def _warn(self, message: str) -> None:
        warnings.warn_explicit(message, LeakWarning, *sites.locate(self._loop))


def _describe(growth: Growth) -> str:
    rate = wording.amount(growth.objects_rate, growth.bytes_rate)
    facts = f"+{rate} per round; now {wording.amount(growth.objects, growth.bytes)}"
    return wording.entry(growth.origin, facts, wording.stack_of(growth.example))
