"""The operations that a graph keeps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from saferes.backends.foreign import ForeignArray
from saferes.backends.protocol import GraphCapture, Lookout, Peer, Watched
from saferes.backends.steps import Launch, Queue, Span
from saferes.lifetime.record import Record
from saferes.runtime.ordering.capturing import CapturedWork, has_params
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.usage import Ordered


class OwnCapture(CapturedWork):
    def __init__(self, capture: GraphCapture) -> None:
        super().__init__(capture.queue.capture_id())
        self._capture = capture

    def add_near(self, queue: Queue | None, operation: Operation) -> None:
        """On `queue`, if the function has drawn that into the capture."""
        if queue is None or queue.capture_id() != self.capture_id:
            queue = self._capture.queue
        self.add(queue, operation)

    def note(self, queue: Queue, step: object, operation: Operation) -> None:
        if isinstance(step, Launch) and has_params(operation):
            self._capture.note(queue, step)


@dataclass(eq=False)
class Recording:
    operations: list[Operation] = field(default_factory=list)
    needs: dict[Record, object] = field(default_factory=dict)  # With the handles that keep them.
    reads: dict[Ordered, None] = field(default_factory=dict)
    writes: dict[Ordered, None] = field(default_factory=dict)
    on_release: list[Callable[[], None]] = field(default_factory=list)
    arrays: list[object] = field(default_factory=list)  # What keeps those of other libraries.
    peers: dict[Peer, None] = field(default_factory=dict)  # Each replay is ordered with them.
    watched: list[Watched] = field(default_factory=list)  # Where those arrays are.
    scratch: Any = None  # For its copies and fills, with what keeps it.
    capture: OwnCapture | None = None  # One of these two, while it records.
    lookout: Lookout | None = None
    is_captured: bool = False  # Then `operations` are not all that it holds.

    def need(self, record: Record) -> None:
        record.require_live()
        if record.owner is not None:  # A program's globals go with its kernel.
            self.needs[record] = record.handle()

    def add(self, operation: Operation) -> None:
        operation.require_live()
        for record in operation.needs or ():
            self.need(record)
        for used, uses in ((operation.reads, self.reads), (operation.writes, self.writes)):
            for memory in used:
                if (stand_in := memory.root().stand_in(self)) is not None:
                    self.writes[stand_in] = None
                else:
                    self.need(memory)
                    uses[memory] = None
        self.operations.append(operation)

    def take_array(self, description: str, value: object, array: ForeignArray) -> None:
        """Another library's, which a launch is given."""
        library = array.library
        self.arrays += [value if library is None else library.keeper_of(value), array.keeper]
        peer: Peer | None = library or array.peer or array.queue
        if peer is not None:
            self.peers[peer] = None
        span = Span(array.memory, array.address, array.nbytes)
        self._watch(Watched(lambda: description, span, array.origin, library))

    def _watch(self, watched: Watched) -> None:
        self.watched.append(watched)
        if self.lookout is not None:
            self.lookout.watch(watched)

    def include(self, inner: Recording) -> None:
        self.needs.update(inner.needs)
        self.reads.update(inner.reads)
        self.writes.update(inner.writes)
        self.operations += inner.operations
        self.arrays += inner.arrays
        self.peers.update(inner.peers)
        for watched in inner.watched:
            self._watch(watched)
