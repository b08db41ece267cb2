"""Whether the other threads stand still. Holding the GIL does not stop one that is in a C call."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
from collections.abc import Iterator
from time import monotonic, sleep
from types import CodeType

from saferes.lifetime import authors
from saferes.lifetime.sites import PACKAGE_FOLDER

_SECONDS_TO_SETTLE = 0.25
_LONGEST_PAUSE = 5.0  # The main thread may have stopped with a lock that the block needs.

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)


def _positions() -> set[tuple[int, CodeType, int]]:
    """Of the threads that may be at work. Waiting for a lock or a queue is standard code."""
    return {
        (thread, frame.f_code, frame.f_lasti)
        for thread, frame in sys._current_frames().items()
        if not (file := frame.f_code.co_filename).startswith(PACKAGE_FOLDER)
        and not authors.is_standard(file)
    }


class Standstill:
    """It must outlive its blocks, since Python keeps no reference for a pending call."""

    def __init__(self) -> None:
        self._resume: threading.Event | None = None
        self._asleep: set[tuple[int, CodeType, int]] = set()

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
            self._asleep, deadline = _positions(), monotonic() + _SECONDS_TO_SETTLE
            while (positions := _positions()) and monotonic() < deadline:
                self._asleep &= positions
                sleep(0.001)
            self._asleep &= positions
            yield
        finally:
            self._resume = None
            resume.set()

    def holds(self) -> bool:
        """Ask before each read, since a thread may wake."""
        return _positions() <= self._asleep
