"""Whether the other threads stand still. Holding the GIL does not stop one that is in a C call."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from time import monotonic, process_time, sleep, thread_time
from types import CodeType

from saferes.leaks.holders.objects import top_frames
from saferes.lifetime.sites import PACKAGE_FOLDER

_NOT_AT_WORK = PACKAGE_FOLDER, threading.Event.wait.__code__.co_filename
_QUIET_SECONDS = 0.016  # Longer than a tick of the coarsest processor clocks.
_SECONDS_TO_SETTLE = 0.25
_LONGEST_PAUSE = 5.0  # The main thread may have stopped with a lock that the block needs.

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)


def _positions() -> set[tuple[int, CodeType, int]]:
    """Of the threads that may be at work: all but ours, and those that wait in `threading`."""
    return {
        (thread, frame.f_code, frame.f_lasti)
        for thread, frame in top_frames().items()
        if not frame.f_code.co_filename.startswith(_NOT_AT_WORK)
    }


def _time_of_other_threads() -> float:
    return process_time() - thread_time()


class Standstill:
    """It must outlive its blocks, since Python keeps no reference for a pending call."""

    def __init__(self) -> None:
        self._resume: threading.Event | None = None
        self._asleep: set[tuple[int, CodeType, int]] = set()
        self._patience = 0.0

    def __bool__(self) -> bool:
        """The pending call. A ctypes callback in its place would swallow a KeyboardInterrupt."""
        if (resume := self._resume) is not None:
            resume.wait(_LONGEST_PAUSE)
        return False

    def forget_parent(self) -> None:
        self._resume = None

    @contextlib.contextmanager
    def attempted(self) -> Iterator[None]:
        """Pause the main thread between two instructions. No other thread can be paused so."""
        resume = threading.Event()
        try:
            if threading.get_ident() != threading.main_thread().ident:
                self._resume = resume
                _add_pending_call(ctypes.pythonapi.PyObject_IsTrue, self)
            self._asleep, self._patience = set(), _SECONDS_TO_SETTLE
            yield
        finally:
            self._resume = None
            resume.set()

    def holds(self) -> bool:
        """Ask before each read, since a thread may wake. It waits a while for that to end."""
        while not (positions := _positions()) <= self._asleep:
            if self._patience <= 0:
                return False
            began, spent = monotonic(), _time_of_other_threads()
            while _positions() == positions and monotonic() < began + _QUIET_SECONDS:
                sleep(_QUIET_SECONDS / 10)
            waited = monotonic() - began
            self._patience -= waited
            # A loop over one call, or one long call, is always seen at the same instruction.
            if waited >= _QUIET_SECONDS and _time_of_other_threads() - spent < _QUIET_SECONDS / 10:
                self._asleep |= positions
        return True
