"""Recorded work that replays with one call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic

from typing_extensions import TypeVar

from saferes.backends.protocol import Launch, Queue, Replay, Step
from saferes.errors import ArgumentError, ReleasedError
from saferes.lifetime import sites
from saferes.lifetime.handle import check_callback
from saferes.lifetime.record import Record, attach
from saferes.lifetime.release import abandon, release
from saferes.runtime import guards
from saferes.runtime.buffer import After
from saferes.runtime.context import Context
from saferes.runtime.event import points_of
from saferes.runtime.frame_record import ArenaRecord
from saferes.runtime.lane import Lane
from saferes.runtime.member import Member
from saferes.runtime.recording import Operation, Recording, Variable
from saferes.runtime.stream import Stream, lane_of

R = TypeVar("R", covariant=True, default=Any)


class GraphRecord(Record):
    kind = "graph"
    tree: Context
    replay: Replay | None = None
    run_on_default: Callable[[], None]
    weight = 1
    label = ""

    def __init__(self) -> None:
        self.recording = Recording()
        self.steps: list[Step] = []
        self.variables: list[Variable] = []  # With `step` counted over the whole graph.
        self.taken: list[object] = []  # Each variable's value as the replay has it.
        self.needs: tuple[Record, ...] = (self,)
        self.simple = False  # Nothing of it is shared with another library.

    def prepare(self) -> None:
        """Needs the lock."""
        context = self.tree
        for operation in self.recording.operations:
            self.variables += [
                v._replace(step=v.step + len(self.steps)) for v in operation.variables
            ]
            self.steps += operation.steps
        self.taken = [None] * len(self.variables)
        self.needs = (self, *self.recording.needs)
        self.require_whole()
        self.replay = context.backend.replay(self.steps)
        self.weight = max(1, self.replay.weight)
        self.run_on_default = self.replay.runner(context.default.queue)
        self.label = f"graph {self.name!r}" if self.name else f"graph of {sites.show(self.made)}"

    def require_whole(self) -> None:
        self.require_live()
        for needed in self.needs:
            if needed.ended is not None:
                raise ReleasedError(
                    f"{self.describe()}, made at {sites.show(self.made)}, cannot replay: "
                    f"{needed.released_error()}"
                )

    def take_params(self) -> None:
        """Needs the lock."""
        for number, (index, position, param, convert) in enumerate(self.variables):
            if (value := param._value) is not self.taken[number]:
                step: Any = self.steps[index]
                step.values[position] = convert(value)
                assert self.replay is not None
                self.replay.update(index, step.values)
                self.taken[number] = value

    def run(self, lane: Lane, queue: Queue) -> None:
        self.require_whole()
        self.take_params()
        assert self.replay is not None
        lane.tick += self.weight - 1
        self.tree.backend.recent.append(self.label)
        self.replay.runner(queue)()

    def dispose(self) -> None:
        context, recording = self.tree, self.recording
        with context.lock:
            replay, self.replay = self.replay, None
            if replay is not None:
                context.defer(replay.close)
        while recording.on_release:
            recording.on_release.pop()()
        self.recording, self.variables, self.needs = Recording(), [], (self,)
        # Its frames and their buffers still refer to the recording, and may outlast it.
        recording.needs, recording.operations = {}, []


class Graph(Member, Generic[R]):
    """Call it to replay the work that it recorded. `result` is what the function returned."""

    _record: GraphRecord
    result: R

    def __call__(self, *, stream: Stream | None = None, after: After = None) -> None:
        record = self._record
        context = record.tree
        if stream is None and after is None:
            with context.lock:
                lane = context.default
                if (
                    record.simple
                    and not context.holds
                    and (lane.tick < lane.fast_until or context.extend_fast_path())
                ):
                    for needed in record.needs:
                        if needed.ended is not None:
                            record.require_whole()
                    if record.variables:
                        record.take_params()
                    lane.tick += record.weight
                    context.backend.recent.append(record.label)
                    record.run_on_default()
                    return
        self._replay_in_full(lane_of(context, stream), points_of(context, after))

    def _replay_in_full(self, lane: Lane, after: Sequence[tuple[Lane, int]]) -> None:
        record, context = self._record, self._record.tree
        inner = record.recording
        record.require_whole()
        if (outer := context.recording()) is not None:
            outer.need(record)
            outer.needs.update(inner.needs)
            outer.reads.update(inner.reads)
            outer.writes.update(inner.writes)
            outer.operations += map(_copy, inner.operations)
            return
        reads, writes = [*inner.reads], [*inner.writes]
        if not context.debug:
            context.submit(lane, partial(record.run, lane), reads, writes, after)
            return
        with context.lock:
            record.take_params()
        for operation in inner.operations:  # One by one, so that a fault names its kernel.
            action = partial(context.perform, operation.steps, lane)
            context.submit(lane, action, reads, writes, after, record.needs)
            guards.check(context, lane, operation.kernel, operation.guarded)


def _copy(operation: Operation) -> Operation:
    """Each graph keeps its own values of the variables."""
    steps = [
        s._replace(values=[*s.values]) if isinstance(s, Launch) else s for s in operation.steps
    ]
    return Operation(steps, (), (), (), operation.variables, operation.kernel, operation.guarded)


def new_graph(context: Context, fn: Callable[[], R], owner: Record, name: str | None) -> Graph[R]:
    check_callback("graph()'s argument", fn)
    context.refuse_while_recording("making another graph")
    context.tidy()
    record, thread = GraphRecord(), threading.get_ident()
    recording = record.recording
    try:
        attach(record, owner, name)
        try:
            with context.lock:
                context.recordings[thread] = recording
                context.refresh_fast_path()
            result = fn()
        finally:
            context.recordings.pop(thread, None)
            left_open = _end_frames_of(recording)
        if left_open or hasattr(result, "send"):
            getattr(result, "close", bool)()
            raise ArgumentError(
                "the function of a graph must do its work when called, and end its frames; "
                + ("it left a frame open" if left_open else "this is a coroutine or a generator")
            )
        with context.lock:
            record.prepare()
            record.simple = not any(u.root.peer for u in (*recording.reads, *recording.writes))
    except BaseException as error:
        context.recordings.pop(thread, None)  # The interrupt may have come in the `finally`.
        abandon(record, error)
        raise
    graph: Graph[R] = Graph(record, drops=True)
    graph.result = result
    return graph


def _end_frames_of(recording: Recording) -> bool:
    left_open = False
    for needed in list(recording.needs):
        while isinstance(needed, ArenaRecord) and (frame := needed.innermost.get(recording)):
            left_open = True
            release(frame)
    return left_open
