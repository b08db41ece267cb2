"""Times contenders in turns, and checks what their timed loops computed."""

import contextlib
import gc
import statistics
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

LONGEST_BATCH = 0.025  # Seconds.


class Unavailable(Exception):
    """A contender needs something that this machine lacks."""


@dataclass
class Loop:
    """`run(count)` queues the work `count` times. `result()` is checked after the last run."""

    run: Callable[[int], object]
    result: Callable[[], object]
    expected: Callable[[int], object]  # From the number of times that the work was done.


@dataclass
class Effort:
    seconds: float  # For one row, once it has had its fewest turns.
    fewest_turns: int
    most_turns: int


FULL_EFFORT = Effort(seconds=1.0, fewest_turns=7, most_turns=61)
QUICK_EFFORT = Effort(seconds=0.1, fewest_turns=3, most_turns=7)


@dataclass
class Outcome:
    samples: list[float] = field(default_factory=list)  # Seconds for doing the work once.
    problem: str | None = None
    failed: bool = False  # The problem is a fault, and not just something missing.
    done: int = 0

    @property
    def median(self):
        return None if self.problem else statistics.median(self.samples)

    @contextlib.contextmanager
    def catching(self):
        """One contender's trouble must not cost the others their figures."""
        try:
            yield
        except (Unavailable, ModuleNotFoundError) as error:
            self.problem = f"not available: {error}"
        except Exception as error:
            traceback.print_exc(limit=-12)
            summary = " ".join(str(error).split())[:200]
            self.problem, self.failed = f"FAILED: {type(error).__name__}: {summary}", True


def race(entrants, count, effort):
    """An `Outcome` for each entrant: a function from an `ExitStack` to a `Loop` and its drain."""
    outcomes = {name: Outcome() for name in entrants}
    stacks = {name: contextlib.ExitStack() for name in entrants}
    loops = {}

    def turn(name, count):
        outcome = outcomes[name]
        if outcome.problem:
            return
        loop, drain = loops[name]
        with outcome.catching():
            began = time.perf_counter()
            loop.run(count)
            drain()
            outcome.samples.append((time.perf_counter() - began) / count)
            outcome.done += count

    for name, prepare in entrants.items():
        with outcomes[name].catching():
            loop, drain = loops[name] = prepare(stacks[name])
            drain()
        turn(name, 1)  # It may compile, or fill a cache.
        for _ in range(2 if count > 1 else 0):  # So may the next steps, where they differ.
            turn(name, max(count // 20, 1))
    slowest = max((o.samples[-1] for o in outcomes.values() if not o.problem), default=1)
    count = max(1, min(count, int(LONGEST_BATCH / slowest)))
    for outcome in outcomes.values():
        outcome.samples.clear()

    gc.collect()  # It stays enabled: what a contender's garbage costs is part of its time.
    order, deadline = list(entrants), time.monotonic() + effort.seconds
    for index in range(effort.most_turns):
        if index >= effort.fewest_turns and time.monotonic() > deadline:
            break
        for name in order[::-1] if index % 2 else order:
            turn(name, count)

    for name, outcome in outcomes.items():
        with outcome.catching(), stacks[name]:
            if not outcome.problem:
                loop, _ = loops[name]
                if not np.array_equal(loop.result(), loop.expected(outcome.done)):
                    raise ValueError("its result differs from NumPy's")
    return outcomes
