"""The program's threads: where each is, and whether it sleeps."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import operator
import re
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

_SLEEPING = re.compile(rb"^State:\tS.*^voluntary_ctxt_switches:\t(\d+)", re.MULTILINE | re.DOTALL)


def _undisturbed(c_call: Callable[[], Any]) -> Any:
    """No other thread runs between calls that C makes, and no garbage is collected."""
    results: list[Any] = []
    restore = itertools.compress([gc.enable], results)  # If the first result says that it was on.
    calls: Any = itertools.chain((gc.isenabled, gc.disable, c_call), restore)
    results.extend(map(operator.call, calls))
    return results.pop(2)  # In a variable, this frame could hold itself.


def top_frames() -> dict[int, FrameType]:
    """Python 3.11 can deadlock if it collects garbage while it lists them."""
    return dict(_undisturbed(sys._current_frames))


def kernel_ids() -> dict[int, int]:
    """Linux's id for each thread, which is part of the id of its clock. Empty elsewhere.

    `threading` does not know every thread, and asking about one that has ended can crash.
    """
    if sys.platform != "linux":
        return {}
    listing: Any = map(operator.call, [sys._current_frames])
    threads, again = itertools.tee(itertools.chain.from_iterable(listing))
    pairs = zip(threads, map(time.pthread_getcpuclockid, again), strict=True)
    return {thread: ~(clock >> 3) for thread, clock in _undisturbed(functools.partial(list, pairs))}


def current_sleep(kernel_id: int) -> int | None:
    """A number that stays the same until the thread wakes, or None if it is not asleep.

    Using no processor time is not enough: on a busy machine a thread waits its turn in mid-call.
    """
    with contextlib.suppress(OSError), open(f"/proc/self/task/{kernel_id}/status", "rb", 0) as file:
        if match := _SLEEPING.search(file.read()):
            return int(match[1])
    return None
