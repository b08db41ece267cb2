"""What must outlast queued work: host arrays of copies, and memory that the driver frees at once.

A thread polls while anything is held, so a hold ends with its work even if the program makes no
further call.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl

from saferes.cl._core.cpython import keep_for_ever

_get_info: Any = pyopencl.Event.get_info
_STATUS = pyopencl.event_info.COMMAND_EXECUTION_STATUS
_POLL_SECONDS = 0.005
_IDLE_POLLS = 40
REFERENCES = 2  # How often the hold of a copy refers to its event: in `events` and as `kept`.


class Hold:
    """Keeps `kept` until `events` have ended, then calls `finish(kept)`."""

    __slots__ = ("events", "finish", "kept", "ledger", "nbytes")

    def __init__(
        self,
        events: Sequence[pyopencl.Event],
        kept: object,
        finish: Callable[[Any], object] | None = None,
        ledger: object = None,
        nbytes: int = 0,
    ) -> None:
        self.events = events
        self.kept = kept
        self.finish = finish
        self.ledger = ledger
        self.nbytes = nbytes


class Unset:
    """Kept by a user event until it is set. Meanwhile any wait could last for ever."""

    def __init__(self) -> None:
        unset.add(self)


# By the id of what is kept, oldest first.
holds: dict[int, Hold] = {}
unset: weakref.WeakSet[Unset] = weakref.WeakSet()

_reaping = threading.RLock()
_polling = threading.Lock()
exiting = False


def is_running(event: Any) -> bool:
    status: int = _get_info(event, _STATUS)
    return status > 0


def flush(queue: pyopencl.CommandQueue) -> None:
    """Start the queued work. Some drivers run it right here, and would wait for a user event."""
    if not unset:
        queue.flush()


def submit(event: Any) -> None:
    """Once it is submitted its queue may be gone, and to ask for that can crash."""
    with contextlib.suppress(pyopencl.Error):
        if _get_info(event, _STATUS) == pyopencl.command_execution_status.QUEUED:
            flush(event.command_queue)


def add(hold: Hold) -> None:
    holds[id(hold.kept)] = hold
    if not _polling.locked() and not exiting and _polling.acquire(blocking=False):
        try:
            # Unlike threading.Thread.start, this does not wait, so a finalizer may call it.
            _thread.start_new_thread(_poll, ())
        except RuntimeError:
            _polling.release()


def reap(patience: int = -1) -> None:
    """End the holds whose work is over. Give up at the `patience`th that is still running."""
    if holds:
        with _reaping:
            for key in list(holds):
                if not _try_to_end(key):
                    patience -= 1
                    if not patience:
                        return


def reap_if_done(kept: object) -> None:
    """End the hold of `kept` if its work is over, unless another thread is about to."""
    if _reaping.acquire(blocking=False):
        try:
            _try_to_end(id(kept))
        finally:
            _reaping.release()


def _try_to_end(key: int) -> bool:
    hold = holds.get(key)
    if hold is None:
        return True
    for event in hold.events:
        if _get_info(event, _STATUS) > 0:  # is_running(), once for each copy.
            return False
    if hold.finish is not None:
        try:  # noqa: SIM105 (once for each copy)
            hold.finish(hold.kept)
        except pyopencl.Error:
            pass  # The command failed, which its event reports, or this has run before.
    holds.pop(key, None)
    return True


def drain(wanted: Callable[[Hold], bool]) -> bool:
    """Wait for the `wanted` holds, unless an unset user event could make that a deadlock.

    The result says whether there were any, and all have ended.
    """
    waiting = {key: id(hold) for key, hold in holds.copy().items() if wanted(hold)}
    if not waiting:
        return False
    for key in waiting:
        for event in getattr(holds.get(key), "events", ()):
            submit(event)
    pause = _POLL_SECONDS / 128
    while True:
        reap()
        waiting = {key: was for key, was in waiting.items() if id(holds.get(key)) == was}
        if not waiting or unset:
            return not waiting
        time.sleep(pause)
        pause = min(2 * pause, _POLL_SECONDS)


def _poll() -> None:
    while True:
        try:
            idle, pause = 0, _POLL_SECONDS
            while idle < _IDLE_POLLS and not exiting:
                time.sleep(pause)
                idle = 0 if holds else idle + 1
                started = time.thread_time()
                reap()
                # A long backlog must not take the GIL from the program.
                pause = min(max(_POLL_SECONDS, 20 * (time.thread_time() - started)), 0.2)
        finally:
            _polling.release()
        if exiting or not holds or not _polling.acquire(blocking=False):
            return


@atexit.register
def _stop() -> None:
    global exiting
    exiting = True
    with _polling:
        drain(lambda hold: True)
    keep_for_ever(holds)  # The event of a copy that never ends would wait in its destructor.


def _forget_after_fork() -> None:
    global _polling, _reaping
    keep_for_ever(holds.copy())
    holds.clear()
    _polling, _reaping = threading.Lock(), threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
