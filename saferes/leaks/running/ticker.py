"""A background thread that the program cannot notice."""

from __future__ import annotations

import _thread
import os
import signal
import threading
import time
from collections.abc import Callable

_LONGEST_WAIT = 5.0


class Ticker:
    """Calls `tick` over and over. Each call gives the seconds until the next."""

    def __init__(self, tick: Callable[[], float]) -> None:
        self._tick = tick
        self._stopped = self._done = threading.Event()
        self._done.set()
        self._task = ""

    def start(self) -> None:
        self._stopped, self._done = threading.Event(), threading.Event()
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

    def _run(self, stopped: threading.Event, done: threading.Event) -> None:
        self._task = f"/proc/self/task/{threading.get_native_id()}"
        try:
            pause = 0.0
            while not stopped.wait(pause):
                pause = self._tick()
        finally:
            done.set()

    def stop(self) -> None:
        """Returns once the system counts it no more, since Python warns of a fork with threads."""
        self._stopped.set()
        deadline = time.monotonic() + _LONGEST_WAIT
        self._done.wait(_LONGEST_WAIT)
        while os.path.exists(self._task) and time.monotonic() < deadline:
            time.sleep(0.0001)
