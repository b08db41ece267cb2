"""Putting operations on a stream that is being captured. Nothing runs, so nothing is counted."""

from __future__ import annotations

from saferes.backends.steps import Marker, Queue
from saferes.runtime.ordering.operation import Operation


class CapturedWork:
    """Ours in one capture, which may span several streams."""

    def __init__(self, capture_id: int) -> None:
        self.capture_id = capture_id
        self._last_use: tuple[Queue, Marker] | None = None  # Of any memory of ours.

    def add(self, queue: Queue, operation: Operation) -> None:
        """Needs the lock."""
        uses_ours, last = bool(operation.reads or operation.writes), self._last_use
        if uses_ours and last is not None and last[0].handle != queue.handle:
            queue.wait_for(last[1])
        # A stream outside the capture cannot be ordered with it.
        peers = [
            peer
            for peer in operation.peers or ()
            if isinstance(peer, Queue) and peer.capture_id() == self.capture_id
        ]
        for peer in peers:
            peer.before(queue)
        for step in operation.steps:
            step.run(queue)
            self.note(queue, step, operation)
        for peer in peers:
            peer.after(queue)
        if uses_ours:
            self._last_use = queue, queue.mark()

    def note(self, queue: Queue, step: object, operation: Operation) -> None:
        """`step` has just been captured."""


def has_params(operation: Operation) -> bool:
    return any(needed.kind == "param" for needed in operation.needs or ())
