"""Our work in a graph that another library captures, which then keeps what that work uses."""

from __future__ import annotations

import weakref

from saferes.backends.steps import Queue
from saferes.errors import UnsupportedError
from saferes.lifetime.release import keep_until, release_awaited
from saferes.runtime.memory import exports
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.capturing import CapturedWork, has_params
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.usage import Ordered


class ForeignGraph(CapturedWork):
    """It lives as long as the graph, and is the consumer of the exports."""

    def __init__(self, capture_id: int) -> None:
        super().__init__(capture_id)
        self.kept: set[Ordered] = set()
        self.arrays: list[object] = []


class ForeignCaptures:
    def __init__(self, state: SessionState) -> None:
        self._state = state
        self._graphs: weakref.WeakValueDictionary[int, ForeignGraph] = weakref.WeakValueDictionary()

    def join(self, queue: Queue, operation: Operation) -> None:
        """Waits for our earlier work on its memory, which replays could not be made to follow."""
        try:
            self._state.joining.add(operation)
            self._join(queue, operation)
        finally:
            self._state.joining.discard(operation)

    def _join(self, queue: Queue, operation: Operation) -> None:
        state = self._state
        operation.require_live()
        if has_params(operation):
            raise UnsupportedError(
                "a param cannot be captured: only s.graph() takes its value anew. Pass a number, "
                "or a buffer of one element that you fill between replays."
            )
        graph = self._graph_of(queue)
        used = [*operation.reads, *operation.writes]
        for memory in used if operation.code is None else [*used, operation.code]:
            root = memory.root()
            if root not in graph.kept:
                assert isinstance(root, Region)
                self._wait_for_uses(root)
                exports.hold(root, graph, is_graph=True)
                graph.kept.add(root)
        graph.arrays += [held.keeper for held in operation.arrays or ()]
        with state.lock:
            operation.require_live()
            state.require_open()
            graph.add(queue, operation)

    def _graph_of(self, queue: Queue) -> ForeignGraph:
        capture_id = queue.capture_id()
        graph = self._graphs.get(capture_id)
        if graph is None:
            release_awaited()
            graph = ForeignGraph(capture_id)
            keep_until(self._state.backend.watch_graph(queue), graph)
            self._graphs[capture_id] = graph
        return graph

    def _wait_for_uses(self, root: Region) -> None:
        with self._state.lock:
            uses = (root.usage or root.first_usage()).uses()
        for stream, tick in uses:
            if stream.can_tell(tick):  # Else it precedes the capture, like the library's own work.
                self._state.wait(stream, tick)
