"""Ordering work with every stream of the context."""

from __future__ import annotations

from saferes.backends.cuda.libraries import CudaLibraries
from saferes.backends.cuda.queue import CudaCalls
from saferes.backends.steps import Queue
from saferes.native.lock import Lock
from saferes.native.zeroed import Zeroed

# The context's events would break these, in whatever thread and session they are.
_own_captures: set[object] = set()
_captures_lock = Lock()


def note_capture(capture: object, is_open: bool) -> None:
    with _captures_lock:
        if is_open:
            _own_captures.add(capture)
        else:
            _own_captures.discard(capture)


class ContextPeer(Zeroed):
    """Libraries change their current stream at will and destroy old ones, so none can be kept.

    Where the context's events cannot be used, it is the default stream and the current ones.
    """

    def __init__(self, calls: CudaCalls, libraries: CudaLibraries) -> None:
        self._calls = calls
        self._libraries = libraries

    def before(self, queue: Queue) -> None:
        calls = self._calls
        with _captures_lock:
            if calls.record_context is not None and not _own_captures:
                marker = calls.new_marker()
                calls.call(calls.record_context, calls.context, marker.event, 0, 0)
                queue.wait_for(marker)
                return
        for other in self._known_queues():
            other.before(queue)

    def after(self, queue: Queue) -> None:
        calls = self._calls
        with _captures_lock:
            if calls.context_wait is not None and not _own_captures:
                marker = calls.new_marker()
                calls.call(calls.record_event, marker.event, queue.handle, 0, 0)
                calls.call(calls.context_wait, calls.context, marker.event, 0, 0)
                return
        for other in self._known_queues():
            other.after(queue)

    def _known_queues(self) -> list[Queue]:
        libraries = self._libraries
        current = [framework.current_queue() for framework in libraries.frameworks()]
        known = dict.fromkeys([libraries.streams.queue_for(0), *current])
        return [queue for queue in known if not queue.capture_id()]
