"""The queues in use, so that memory can be freed after everything that may reach it.

A kernel can reach shared memory through a pointer that no argument shows, so a release waits
for every queue of the context, not only for those that were seen to use the memory.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import pyopencl

from saferes.cl._core import holds
from saferes.cl._core.cpython import keep_for_ever

# The records whose release will need a fence.
fenced: set[object] = set()
_known_queues: dict[int, weakref.ref[KnownQueue]] = {}
# The last markers of queues that were dropped with work in them, and their contexts.
_last_markers: dict[pyopencl.Event, int] = {}
# By context: the end of the work whose memory was reused because the context had one queue.
_before_reuse: dict[int, pyopencl.Event] = {}
_OUT_OF_ORDER = pyopencl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


class KnownQueue:
    """Lives in the `__dict__` of a queue, and so exactly as long."""

    def __init__(self, queue: pyopencl.CommandQueue) -> None:
        self.context: int = queue.context.int_ptr
        # A handle of its own: the queue's may not be used once `with queue` has ended.
        self.queue = pyopencl.CommandQueue.from_int_ptr(queue.int_ptr)
        self.is_in_order = not queue.properties & _OUT_OF_ORDER
        _known_queues[id(self)] = weakref.ref(self)
        earlier = _before_reuse.get(self.context)
        if earlier is not None and holds.is_running(earlier):
            holds.submit(earlier)
            with contextlib.suppress(pyopencl.Error):
                pyopencl.enqueue_barrier(self.queue, [earlier])

    def mark(self) -> list[pyopencl.Event]:
        """An event for the work queued so far. Queues on the device take no markers."""
        with contextlib.suppress(pyopencl.Error):
            marker = pyopencl.enqueue_marker(self.queue)
            holds.flush(self.queue)
            return [marker]
        return []

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # The default outlasts this module's globals when the interpreter exits.
        if is_finalizing() or _known_queues.pop(id(self), None) is None or holds.exiting:
            return
        for marker in self.mark() if fenced else ():
            _last_markers[marker] = self.context
            holds.add(holds.Hold([marker], marker, lambda done: _last_markers.pop(done, None)))
        if (earlier := _before_reuse.get(self.context)) is not None:
            holds.flush(self.queue)
            kept = [self.context, earlier]
            holds.add(holds.Hold([earlier], kept, _forget_reuse))
            holds.reap_if_done(kept)


def _forget_reuse(kept: list[Any]) -> None:
    context, marker = kept
    if _before_reuse.get(context) is marker:
        del _before_reuse[context]


def know_queue(queue: Any) -> KnownQueue:
    known_queue: KnownQueue | None = queue.__dict__.get("_sr_known_queue")
    if known_queue is None:
        known_queue = queue._sr_known_queue = KnownQueue(queue)
    return known_queue


def _queues_of(context: int | None) -> list[KnownQueue]:
    known = [reference() for reference in list(_known_queues.values())]
    return [queue for queue in known if queue is not None and context in (None, queue.context)]


def fence(context: int | None) -> list[pyopencl.Event]:
    """Events for all the work queued so far in `context`, or in any if that is None."""
    known = _queues_of(context)
    events = [event for event, where in _last_markers.copy().items() if context in (None, where)]
    for known_queue in known:
        events += known_queue.mark()
    return events


def allow_reuse(context: int | None, on: pyopencl.CommandQueue | None = None) -> bool:
    """Whether memory can be reused at once, since its next work follows its last in one queue.

    That queue must be `on`, if this is given. A queue that comes later waits for the work so far.
    """
    known = _queues_of(context)
    if context is None or not known or holds.unset or context in _last_markers.values():
        return False
    only = known[0].queue if on is None else on
    if not all(other.is_in_order and other.queue == only for other in known):
        return False
    _before_reuse[context] = pyopencl.enqueue_marker(only)
    return _queues_of(context) == known  # Another thread's new queue may have missed the marker.


@atexit.register
def _keep_blocked_queues() -> None:
    """Some drivers wait for a queue's work when it is released, and this work may never run."""
    if holds.unset:
        keep_for_ever([reference() for reference in list(_known_queues.values())])


def _forget_after_fork() -> None:
    keep_for_ever([_last_markers.copy(), _before_reuse.copy()])
    for inherited in (fenced, _known_queues, _last_markers, _before_reuse):
        inherited.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
