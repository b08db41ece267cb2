"""A background thread that the program cannot notice."""

from __future__ import annotations

import _thread
import contextlib
import functools
import gc
import os
import signal
import threading
from collections.abc import Callable
from time import monotonic, sleep

from saferes.leaks.observers.wrapping import between

_LONGEST_WAIT = 5.0
_NEVER = 2**31 - 2


_real_thresholds = gc.get_threshold
_programs_threshold = _real_thresholds()[0]


def _thresholds() -> tuple[int, int, int]:
    """A program that saved ours, and put it back later, would never collect again."""
    first, second, third = _real_thresholds()
    return _programs_threshold if first == _NEVER else first, second, third


class Ticker:
    """Calls `tick` over and over. Each call gives the seconds until the next."""

    def __init__(self, tick: Callable[[], float]) -> None:
        stand_in = functools.wraps(_real_thresholds)(functools.partial(_thresholds))
        gc.get_threshold = between(None, stand_in, None)
        self._tick = tick
        self._stopped, self._done = threading.Lock(), threading.Event()
        self._done.set()
        self._task = ""

    def start(self) -> None:
        self._stopped, self._done = threading.Lock(), threading.Event()
        self._stopped.acquire()
        # It inherits the mask, and so never takes a signal that the program has blocked.
        block = getattr(signal, "pthread_sigmask", lambda *_: ())
        blocked = block(getattr(signal, "SIG_BLOCK", 0), signal.valid_signals())
        try:
            # `threading` does not list it, so a program that joins every thread still ends.
            _thread.start_new_thread(self._run, (self._stopped, self._done))
        except RuntimeError:  # Python is shutting down, or may start no more threads.
            self._done.set()
        finally:
            block(getattr(signal, "SIG_SETMASK", 0), blocked)

    def _run(self, stopped: threading.Lock, done: threading.Event) -> None:
        self._task = f"/proc/self/task/{threading.get_native_id()}"
        try:
            pause = 0.0
            while not stopped.acquire(timeout=pause):  # Unlike an event, this allocates nothing.
                pause = self._tick_without_collection()
        finally:
            done.set()

    def _tick_without_collection(self) -> float:
        """A collection that began on this thread would run the program's finalizers on it."""
        global _programs_threshold
        _programs_threshold = _thresholds()[0]
        gc.set_threshold(_NEVER)
        try:
            return self._tick()
        finally:
            if _real_thresholds()[0] == _NEVER:  # Else the program has just set its own.
                gc.set_threshold(_programs_threshold)

    def stop(self) -> None:
        """Returns once the system counts it no more, since Python warns of a fork with threads."""
        with contextlib.suppress(RuntimeError):  # It was stopped before.
            self._stopped.release()
        deadline = monotonic() + _LONGEST_WAIT
        self._done.wait(_LONGEST_WAIT)
        while os.path.exists(self._task) and monotonic() < deadline:
            sleep(0.0001)
