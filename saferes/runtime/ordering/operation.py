"""What one call asks of a stream."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from saferes.backends.protocol import Peer
from saferes.backends.steps import Queue, Step
from saferes.lifetime.record import Record
from saferes.native.zeroed import Zeroed
from saferes.runtime.ordering.holding import HeldArray
from saferes.runtime.ordering.usage import Ordered


class Operation(Zeroed):
    """Steps, and the memory that they use. It is queued at once, or kept in a graph."""

    needs: list[Record] | None  # They must be live too.
    marks: bool  # Whether someone is going to wait for it.
    host: object  # Host memory to hold until it has finished.
    host_bytes: int  # These count towards the bound on unfinished uploads.
    peers: dict[Peer, None] | None  # To be ordered with both ways, beside those of its memory.
    arrays: list[HeldArray] | None  # To hold until it has finished.
    code: Ordered | None  # The globals of its program, which stand for that.

    def __init__(self, steps: list[Step], reads: list[Ordered], writes: list[Ordered]) -> None:
        self.steps = steps
        self.reads = reads
        self.writes = writes

    def require_live(self) -> None:
        if self.needs is not None:
            _require_live(self.needs)
        _require_live(self.reads)
        _require_live(self.writes)


def _require_live(records: Sequence[Record]) -> None:
    for record in records:
        if record.ended is not None:
            raise record.released_error()


class ActionStep(Step):
    """A step that is never recorded, and that no backend has a class for."""

    def __init__(self, action: Callable[[Queue], object]) -> None:
        self._action = action

    def run(self, queue: Queue) -> None:
        self._action(queue)
