"""Whether the other threads stand still. Holding the GIL does not stop one that is in a C call."""

from __future__ import annotations

import contextlib
import ctypes
import dis
import functools
import re
import threading
from collections.abc import Iterator
from time import monotonic, sleep
from types import CodeType

from saferes.leaks.holders import threads
from saferes.lifetime.sites import PACKAGE_FOLDER

_NOT_AT_WORK = PACKAGE_FOLDER, threading.Event.wait.__code__.co_filename
_IN_PLACE_NAME = re.compile(r"\w*[^_]_")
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


@functools.lru_cache(256)
def _may_write_in_place(code: CodeType, offset: int) -> bool:
    """Whether the instruction is `x += y`, `x[i] = y` or, by PyTorch's naming, `x.add_(y)`.

    Such a call sleeps while it waits for its workers or the GPU, and then changes the graph.
    """
    instructions = [each for each in dis.get_instructions(code) if each.offset <= offset]
    current = instructions[-1]
    if current.opname.startswith(("BINARY_OP", "STORE_SUBSCR", "STORE_SLICE")):
        return True
    line = current.positions and current.positions.lineno
    return any(
        _IN_PLACE_NAME.fullmatch(each.argval)
        for each in instructions
        if each.opcode in dis.hasname and each.positions and each.positions.lineno == line
    )


def _sleeps(positions: set[_Position], deadline: float) -> set[tuple[_Position, int]]:
    """Beside a busy thread each question waits for the GIL, hence the deadline."""
    ids = threads.kernel_ids()
    harmless = (each for each in positions if not _may_write_in_place(*each[1:]))
    asked = (each for each in harmless if each[0] in ids and monotonic() < deadline)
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
