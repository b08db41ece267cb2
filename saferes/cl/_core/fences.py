"""The queues in use, so that memory can be freed after everything that may reach it.

A kernel can reach shared memory through a pointer that no argument shows, so a release waits
for every queue of the context, not only for those that were seen to use the memory.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import weakref
from typing import Any

import pyopencl

from saferes.cl._core import holds
from saferes.cl._core.cpython import keep_for_ever

# The records whose release will need a fence.
fenced: set[object] = set()
_known_queues: dict[int, weakref.ref[KnownQueue]] = {}
# The last markers of queues that were dropped with work in them, and their contexts.
_last_markers: dict[pyopencl.Event, int] = {}


class KnownQueue:
    """Lives in the `__dict__` of a queue, and so exactly as long."""

    def __init__(self, queue: pyopencl.CommandQueue) -> None:
        self.context: int = queue.context.int_ptr
        # A handle of its own: the queue's may not be used once `with queue` has ended.
        self.queue = pyopencl.CommandQueue.from_int_ptr(queue.int_ptr)
        _known_queues[id(self)] = weakref.ref(self)

    def mark(self) -> list[pyopencl.Event]:
        """An event for the work queued so far. Queues on the device take no markers."""
        with contextlib.suppress(pyopencl.Error):
            marker = pyopencl.enqueue_marker(self.queue)
            holds.flush(self.queue)
            return [marker]
        return []

    def __del__(self, known: dict[int, Any] = _known_queues, fenced: set[object] = fenced) -> None:
        # The defaults outlast this module's globals when the interpreter exits.
        if known.pop(id(self), None) is not None and fenced and not holds.exiting:
            for marker in self.mark():
                _last_markers[marker] = self.context
                holds.add(holds.Hold([marker], marker, lambda done: _last_markers.pop(done, None)))


def know_queue(queue: Any) -> KnownQueue:
    known_queue: KnownQueue | None = queue.__dict__.get("_sr_known_queue")
    if known_queue is None:
        known_queue = queue._sr_known_queue = KnownQueue(queue)
    return known_queue


def fence(context: int | None) -> list[pyopencl.Event]:
    """Events for all the work queued so far in `context`, or in any if that is None."""
    known = [
        known_queue
        for reference in list(_known_queues.values())
        if (known_queue := reference()) is not None
    ]
    events = [event for event, where in _last_markers.copy().items() if context in (None, where)]
    for known_queue in known:
        if context in (None, known_queue.context):
            events += known_queue.mark()
    return events


@atexit.register
def _keep_blocked_queues() -> None:
    """Some drivers wait for a queue's work when it is released, and this work may never run."""
    if holds.unset:
        keep_for_ever([reference() for reference in list(_known_queues.values())])


def _forget_after_fork() -> None:
    keep_for_ever(_last_markers.copy())
    for inherited in (fenced, _known_queues, _last_markers):
        inherited.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
