"""Recorded work that replays with one call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Generic

from typing_extensions import TypeVar

from saferes.backends.steps import Launch, Queue, Replay, Step
from saferes.errors import ReleasedError, UnsupportedError
from saferes.lifetime import sites
from saferes.lifetime.handle import check_callback
from saferes.lifetime.record import Record, attach
from saferes.lifetime.release import abandon
from saferes.native.holder import often_called
from saferes.runtime.host.numbers import Misfit
from saferes.runtime.launch.arguments import Argument
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.launch.recorder import record_work
from saferes.runtime.memory import guards
from saferes.runtime.memory.region import Globals
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.ordering.recording import Recording
from saferes.runtime.resources.base import SessionResource, new_handle
from saferes.runtime.resources.event import After, points_of
from saferes.runtime.resources.stream import AnyStream, progress_of

R = TypeVar("R", covariant=True, default=Any)


class TakeParams(Step):
    """Gives a recorded launch the present values of its params."""

    def __init__(self, call: KernelCall, replay: Replay) -> None:
        self._call = call
        self._replay = replay
        self._taken: list[object] = [None] * len(call.variables or ())  # As the replay has them.

    def run(self, queue: Queue) -> None:
        values, changed = [], False
        for number, (param, argument) in enumerate(self._call.variables or ()):
            value = param._value
            self._bind(argument, value)  # Always: another graph may share the launch.
            changed = changed or value is not self._taken[number]
            values.append(value)
        if changed:
            self._replay.update(self._call.launch)
            self._taken = values

    def _bind(self, argument: Argument, value: Any) -> None:
        try:
            argument.bind(value, self._call)
        except Misfit as misfit:
            raise argument.rules.refusal(value, misfit) from None

    def weight(self) -> int:
        return 0


class GraphRecord(Record):
    kind = "graph"
    _replay: Replay | None
    _operation: Operation | None
    _programs: list[Any]

    def __init__(self, state: SessionState) -> None:
        self.state = state
        self.recording = Recording()

    def spare_bytes(self) -> tuple[int, int, int]:
        """Its scratch memory, which has no kind to be counted by."""
        return 0, sum(each.nbytes for each in list(self.recording.needs) if not each.kind), 0

    def _label(self, steps: list[Step]) -> str:
        graph = f"graph {self.name!r}" if self.name else f"the graph of {sites.show(self.made)}"
        kernels = dict.fromkeys(step.name for step in steps if isinstance(step, Launch))
        return f"{graph} (with {', '.join(kernels)})" if kernels else graph

    def prepare(self, captured: Replay | None) -> None:
        """Needs the lock."""
        recording, self._replay = self.recording, captured
        self._require_whole()
        steps = [step for operation in recording.operations for step in operation.steps]
        self._replay = replay = captured or self.state.backend.replay(steps)
        replay.label = self._label(steps)
        calls = dict.fromkeys(recording.operations)
        updates = [
            TakeParams(c, replay) for c in calls if isinstance(c, KernelCall) and c.variables
        ]
        self._operation = Operation([*updates, replay], [*recording.reads], [*recording.writes])
        self._operation.needs = [self, *recording.needs]
        self._operation.peers = recording.peers or None
        self._programs = list({each.code for each in calls if isinstance(each.code, Globals)})

    def _with_symbols(self, recorded: Operation) -> Operation:
        """It uses what the structs in its programs' globals point to now."""
        operation = recorded
        for program in self._programs:
            if program.reach:
                operation = Operation(
                    recorded.steps, recorded.reads, operation.writes + program.reach
                )
                operation.needs, operation.peers = recorded.needs, recorded.peers
        return operation

    def _require_whole(self) -> None:
        self.require_live()
        for needed in list(self.recording.needs):
            if needed.ended is not None:
                raise ReleasedError(
                    f"{self.describe()}, made at {sites.show(self.made)}, cannot replay: "
                    f"{needed.released_error()}"
                ) from None

    def replay(self, given: AnyStream, after: After) -> None:
        state, operation, recording = self.state, self._operation, self.recording
        stream, points = progress_of(state, given, None), points_of(state, after)
        self.require_live()
        assert operation is not None
        operation = self._with_symbols(operation)
        outer = state.recording()
        try:
            if outer is not None:
                self._add_to(outer, operation, stream)
            elif state.capturing(stream) is not None:
                raise UnsupportedError(
                    "a graph's replay cannot be captured; call its function in the capture instead"
                )
            elif state.debug and not recording.is_captured:
                self._replay_one_by_one(operation, stream, points)
            else:
                state.submit(stream, operation, points)
        except ReleasedError:
            self._require_whole()
            raise

    def _add_to(self, outer: Recording, whole: Operation, stream: Progress) -> None:
        self.state.refuse_reentry()
        whole.require_live()
        if self.recording.is_captured:
            raise UnsupportedError(
                "a graph with capture=True cannot be replayed into another; call its function"
            )
        outer.need(self)
        outer.include(self.recording)
        near = self.state.capturing(stream)
        for operation in self.recording.operations:
            self.state.capture(outer, near, operation)

    def _replay_one_by_one(self, whole: Operation, stream: Progress, after: Points) -> None:
        """So that a fault names its kernel."""
        whole.require_live()
        for recorded in self.recording.operations:
            part = Operation([*whole.steps[:-1], *recorded.steps], whole.reads, whole.writes)
            part.needs, part.peers = whole.needs, whole.peers
            self.state.submit(stream, part, after)
            if isinstance(recorded, KernelCall):
                guards.check(self.state, stream, recorded.launch.name, recorded.guarded or ())

    def dispose(self) -> None:
        recording = self.recording
        with self.state.lock:
            if self._replay is not None:
                self.state.defer(partial(_close, self._replay, recording.arrays))
            self._replay = self._operation = None
            self._programs = []
        while recording.on_release:
            recording.on_release.pop()()
        self.recording = Recording()
        # Its frames and their buffers still refer to the recording, and may outlast it.
        recording.needs, recording.operations, recording.arrays, recording.peers = {}, [], [], {}
        recording.watched, recording.scratch = [], None


def _close(replay: Replay, arrays: list[object]) -> None:
    """Replays may use `arrays` until now."""
    replay.close()


@often_called
class Graph(SessionResource, Generic[R]):
    """Call it to replay the work that it recorded. `result` is what the function returned."""

    _record: GraphRecord
    result: R

    def __call__(self, *, stream: AnyStream = None, after: After = None) -> None:
        self._record.replay(stream, after)


def new_graph(
    state: SessionState, fn: Callable[[], R], captures: bool, owner: Record, name: str | None
) -> Graph[R]:
    check_callback("graph()'s argument", fn)
    state.refuse_while_recording("making another graph")
    state.tidy()
    record = GraphRecord(state)
    try:
        attach(record, owner, name)
        result, captured = record_work(state, record.recording, fn, captures)
        with state.lock:
            record.prepare(captured)
    except BaseException as error:
        state.recordings.pop(threading.get_ident(), None)  # It may have come in a `finally`.
        abandon(record, error)
        raise
    graph: Graph[R] = new_handle(Graph, record, True)
    graph.result = result
    return graph
