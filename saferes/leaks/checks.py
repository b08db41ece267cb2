"""Leak checks for a block and for a loop."""

from __future__ import annotations

import collections
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar, cast

from saferes.errors import ArgumentError, LeakError, LeakWarning
from saferes.leaks import observing, wording
from saferes.leaks.census import Baseline, Origin
from saferes.leaks.growth import Growth, GrowthTracker
from saferes.leaks.outside import Gauge, free_bytes
from saferes.leaks.timeline import PARTS, WHOLE_RUN
from saferes.lifetime import sites
from saferes.lifetime.ledger import records_below
from saferes.lifetime.owner import whole_number
from saferes.lifetime.stats import show_bytes

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# The later the first verdict, the larger the caches and queues that have filled by then.
_FIRST_VERDICT = 486
_SHORTEST_LOOP = 32
_EARLY_STRIDE = 54
_STRIDE = 73
_EVERY_SCALE = (*WHOLE_RUN, 1 / 2, 1 / 4, 1 / 8)


class NoLeaks:
    """What `no_leaks` gives: a `with` block, or a decorator that checks each call."""

    def __init__(self) -> None:
        self._baselines: list[Baseline] = []
        self._site = sites.caller()

    def __enter__(self) -> None:
        self._baselines.append(Baseline())
        sites.want_stacks(1)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        sites.want_stacks(-1)
        baseline = self._baselines.pop()
        if kind is not None:
            return
        if leaked := baseline.leaked():
            holdings = wording.with_holders(wording.by_origin(leaked))
            raise LeakError(wording.describe_leftovers(holdings, "the block"))
        observing.warn_if_blind("no_leaks()", self._site)

    def _again(self) -> NoLeaks:
        check = NoLeaks()
        check._site = self._site
        return check

    def __call__(self, function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ArgumentError(
                "no_leaks() cannot decorate a generator, whose body runs after the call. "
                "Put `with gpu.no_leaks():` inside it, or around the loop over it."
            )

        def checked(*args: Any, **kwargs: Any) -> Any:
            with self._again():
                return function(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with self._again():
                return await function(*args, **kwargs)

        wrapper = awaited if inspect.iscoroutinefunction(function) else checked
        return cast(F, functools.wraps(function)(wrapper))


def no_leaks() -> NoLeaks:
    """Raise `LeakError` if something made during the block, by any thread, is live after it.

    Garbage and saferes's own caches do not count. An exception from the block passes unchanged.
    As a decorator it checks each call of a function, `async` or not.
    """
    return NoLeaks()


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
        self._tracker = GrowthTracker(young=(_FIRST_VERDICT, 4 * _FIRST_VERDICT))
        self._gauge = Gauge()
        self._reported: set[Origin | str] = set()
        self._ledger_sizes: collections.deque[int] = collections.deque(maxlen=PARTS + 2)
        self._sampled = self._gauge_due = 0

    def rounds(self, items: Iterator[T]) -> Iterator[T]:
        done, due = -self._warmup, 4
        sites.want_stacks(1)
        try:
            for item in items:
                yield item
                done += 1
                if done == due:
                    due += self._check(done)
        finally:
            sites.want_stacks(-1)
        observing.warn_if_blind("watch()", self._loop)
        if done >= _SHORTEST_LOOP and self._sampled < _FIRST_VERDICT:
            if done > self._sampled:
                self._gauge_due = done
                self._measure(done)
            self._judge_ledger(WHOLE_RUN, lately=False, done=done)
            self._judge_outside(WHOLE_RUN)

    def _measure(self, done: int) -> bool:
        """Gives whether memory was sampled too."""
        self._sampled = done
        records = records_below()
        self._ledger_sizes.append(len(records))
        self._tracker.sample(done, records)
        if gauged := done >= self._gauge_due and self._gauge.timeline.wants(done):
            self._gauge.sample(done, records, free_bytes())
            if done < _FIRST_VERDICT and self._gauge.is_flat:
                self._gauge_due = min(2 * done, _FIRST_VERDICT)
        return gauged

    def _check(self, done: int) -> int:
        """Gives the number of rounds until the next check."""
        if not self._sampled or self._sampled < _FIRST_VERDICT <= done:
            observing.warn_if_blind("watch()", self._loop)
        gauged = self._measure(done)
        if done < _FIRST_VERDICT:
            # Samples are most of the cost, so they thin out fast while nothing moves.
            soon = min(max(done // 4, 4), _EARLY_STRIDE)
            step = max(soon, self._gauge_due - done) if self._tracker.is_flat else soon
            return step if done + step < _FIRST_VERDICT - 16 else _FIRST_VERDICT - done
        settled = done >= 2 * _FIRST_VERDICT
        shares = _EVERY_SCALE if settled else WHOLE_RUN
        self._judge_ledger(shares, lately=done >= _FIRST_VERDICT + _STRIDE, done=done)
        if gauged:
            self._judge_outside(shares[:2])
        # A sample costs in proportion to the ledger, so a large one is sampled less often.
        # Going by its recent minimum keeps a new leak from slowing its own discovery.
        return max(_STRIDE, min(self._ledger_sizes))

    def _judge_ledger(self, shares: tuple[float, ...], lately: bool, done: int) -> None:
        growing = self._tracker.growing(shares, lately=lately)
        found = [growth for growth in growing if growth.origin not in self._reported]
        if not found:
            return
        self._reported.update(growth.origin for growth in found)
        holdings = wording.with_holders(
            {g.origin: self._tracker.records_of(g.origin) for g in found}
        )
        entries = [_describe(finding, found) for finding in wording.together(holdings)]
        message = (
            f"resources pile up in the loop at {wording.printable(sites.show(self._loop))}, "
            f"after {done + self._warmup:,} rounds\n"
            f"{wording.listing(entries)}\n"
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


def _describe(finding: list[wording.Holding], growths: list[Growth]) -> str:
    own = [growth for growth in growths if growth.origin.path == finding[0].origin.path]
    objects = wording.counted(sum(growth.objects_rate for growth in own), "object")
    nbytes = show_bytes(sum(growth.bytes_rate for growth in own))
    return wording.entry("Grew", finding, f"+{objects}, {nbytes} per round")
