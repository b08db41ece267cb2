"""Whether the other threads stand still. Holding the GIL does not stop one that is in a C call."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from time import monotonic, sleep
from types import CodeType

from saferes.leaks.holders import threads
from saferes.lifetime.sites import PACKAGE_FOLDER

_NOT_AT_WORK = PACKAGE_FOLDER, threading.Event.wait.__code__.co_filename
_QUIET_SECONDS = 0.005
_SECONDS_TO_SETTLE = 0.25
_LONGEST_PAUSE = 5.0  # The main thread may have stopped with a lock that the block needs.

_Position = tuple[int, CodeType, int]  # A thread, and the instruction that it is at.

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)


def _positions() -> set[_Position]:
    """Of the threads that may be at work: all but ours, and those that wait in `threading`."""
    return {
        (thread, frame.f_code, frame.f_lasti)
        for thread, frame in threads.top_frames().items()
        if not frame.f_code.co_filename.startswith(_NOT_AT_WORK)
    }


def _sleeps(positions: set[_Position], deadline: float) -> set[tuple[_Position, int]]:
    """Beside a busy thread each question waits for the GIL, hence the deadline."""
    ids = threads.kernel_ids()
    asked = (each for each in positions if each[0] in ids and monotonic() < deadline)
    return {(each, n) for each in asked if (n := threads.current_sleep(ids[each[0]])) is not None}


class Standstill:
    """It must outlive its blocks, since Python keeps no reference for a pending call."""

    def __init__(self) -> None:
        self._resume: threading.Event | None = None
        self._asleep: set[_Position] = set()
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
        while unknown := _positions() - self._asleep:
            if self._patience <= 0:
                return False
            deadline = monotonic() + self._patience
            before = _sleeps(unknown, deadline)
            still_there = unknown & _positions()
            sleep(_QUIET_SECONDS)  # One that only waits for the GIL wakes now.
            self._asleep |= {position for position, _ in before & _sleeps(still_there, deadline)}
            self._patience = deadline - monotonic()
        return True
