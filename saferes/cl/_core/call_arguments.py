"""The arguments of one call, as pyopencl needs them and safe until the call returns."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pyopencl
import pyopencl.array

from saferes.backends.forking import before_using_a_driver
from saferes.cl._core import fences, holds, ledgers
from saferes.cl._core.owned import MemoryRecord
from saferes.errors import ArgumentError
from saferes.lifetime.resource import Resource

if TYPE_CHECKING:
    from saferes.runtime.resources.event import Event
    from saferes.runtime.resources.stream import Stream

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
QueueLike: TypeAlias = "pyopencl.CommandQueue | Stream"
WaitList: TypeAlias = "Iterable[pyopencl.Event | Event] | None"

# Arguments of these exact types need no care.
PLAIN_TYPES: set[type] = {type(None), bool, int, float, complex, bytes, str, np.ndarray}
PLAIN_TYPES |= {pyopencl.Buffer, pyopencl.Image, pyopencl.LocalMemory, pyopencl.Sampler}
PLAIN_TYPES |= set(np.sctypeDict.values())
EVENT_TYPES: set[type] = {pyopencl.Event, pyopencl.NannyEvent, pyopencl.UserEvent}
_NO_QUEUE = object()


def is_plain_wait_list(wait_for: Any) -> bool:
    if type(wait_for) is not list and type(wait_for) is not tuple:
        return wait_for is None
    for event in wait_for:  # noqa: SIM110 (a generator would cost more than the launch's checks)
        if type(event) not in EVENT_TYPES:
            return False
    return True


def record_of(value: object) -> MemoryRecord | None:
    """The record of the memory behind `value`, if the drop-in made it."""
    if isinstance(value, pyopencl.SVM):
        value = value.mem
        while isinstance(value, np.ndarray):
            value = value.base
    record = getattr(value, "_record", None)
    return record if isinstance(record, MemoryRecord) else None


class CallArguments:
    """In its `with` block, `.queue` is the pyopencl queue, and a call converts one argument."""

    queue: pyopencl.CommandQueue

    def __init__(self, queue: object) -> None:
        self._given = queue
        self._pinned: list[MemoryRecord] = []
        self._natives: contextlib.ExitStack | None = None
        self._stream: Any = None

    @classmethod
    def for_setting(cls, values: Iterable[object]) -> Self:
        """For a call that queues nothing. Only saferes buffers need a stream for that."""
        for value in values:
            data: Any = getattr(value, "base_data", value)
            if isinstance(data, Resource):
                _require(data, "buffer")
                return cls(data.session.default_stream)  # type: ignore[attr-defined]
        return cls(_NO_QUEUE)

    def __enter__(self) -> Self:
        before_using_a_driver()
        given: Any = self._given
        if given is _NO_QUEUE:
            return self
        stream: Any = given if isinstance(given, Resource) else getattr(given, "_sr_stream", None)
        if stream is not None:
            _require(stream, "stream")
            self._stream = stream
            given = self._enter(stream.native())
        elif not isinstance(given, pyopencl.CommandQueue):
            raise ArgumentError(
                f"the queue must be a CommandQueue or a saferes stream, not {type(given).__name__}"
            )
        self.queue = given
        if stream is None or fences.fenced:  # A stream lends a new object each time.
            fences.know_queue(given)
        return self

    def __exit__(self, *error: Any) -> None:
        while self._pinned:
            record = self._pinned[-1]
            del self._pinned[-1]  # No call between these lines: see `MemoryRecord.pinned`.
            record.pins -= 1
            if record.ended is not None:
                record.dispose()
        if self._natives is not None:
            self._natives.__exit__(*error)

    def __call__(self, value: Any) -> Any:
        if type(value) in PLAIN_TYPES or isinstance(value, pyopencl.Event):
            return value
        if isinstance(value, pyopencl.array.Array):
            data = value.base_data
            converted = self(data)
            return value if converted is data else value._new_with_changes(converted, value.offset)
        if isinstance(value, Resource):
            return self._native(value)
        if (record := record_of(value)) is not None:
            self.pin(record)
        elif type(value) in (list, tuple):
            return type(value)(map(self, value))
        elif isinstance(value, Iterator | set | frozenset):
            return list(map(self, value))
        return value

    def pin(self, record: MemoryRecord) -> None:
        record.pins += 1
        self._pinned.append(record)
        record.require_live()

    def _enter(self, manager: contextlib.AbstractContextManager[Any]) -> Any:
        if self._natives is None:
            self._natives = contextlib.ExitStack()
        return self._natives.enter_context(manager)

    def _native(self, value: Any) -> Any:
        if _require(value, "buffer", "event") == "event":
            return self._enter(value.native())
        if self._stream is not None:
            return self._enter(value.native(stream=self._stream))
        stream = value.session.default_stream
        memory = self._enter(value.native(stream=stream))
        self._enter(_in_step(self.queue, stream))
        return memory


def _require(resource: Any, *kinds: str) -> str:
    """Which of `kinds` the saferes `resource` is."""
    # Imported late, so that a program without sessions does not load them.
    from saferes.runtime.resources.buffer import Buffer
    from saferes.runtime.resources.event import Event
    from saferes.runtime.resources.stream import Stream

    classes: dict[str, Any] = {"buffer": Buffer, "event": Event, "stream": Stream}
    for kind in kinds:
        if isinstance(resource, classes[kind]):
            if resource.session.backend != "opencl":
                raise ArgumentError(
                    f"{resource!r} belongs to a CUDA session, which OpenCL calls cannot use; "
                    'open the session with backend="opencl"'
                )
            return kind
    raise ArgumentError(f"this argument must be a {' or '.join(kinds)}, not {resource!r}")


@contextlib.contextmanager
def _in_step(queue: pyopencl.CommandQueue, stream: Any) -> Iterator[None]:
    """What the block puts in `queue` follows the work of `stream`, and precedes its later work."""
    with stream.native() as other:
        if other == queue:
            yield
            return
        if other.context != queue.context:
            raise ArgumentError(
                "this saferes buffer belongs to another OpenCL context than the queue; pass one "
                "of its session's streams, or open the session with borrow=queue"
            )
        _follow(queue, other)
        try:
            yield
        finally:
            _follow(other, queue)


def _follow(later: pyopencl.CommandQueue, earlier: pyopencl.CommandQueue) -> None:
    marker = pyopencl.enqueue_marker(earlier)
    holds.flush(earlier)
    pyopencl.enqueue_barrier(later, [marker])


class Enqueue(Protocol[P, R]):
    def __call__(self, queue: QueueLike, *args: P.args, **kwargs: P.kwargs) -> R: ...


def queueing(
    function: Callable[Concatenate[pyopencl.CommandQueue, P], pyopencl.Event],
) -> Enqueue[P, pyopencl.Event]:
    """The drop-in's form of a function that takes a queue first and returns an event."""

    @functools.wraps(function)
    def enqueue(queue: QueueLike, *args: Any, **kwargs: Any) -> pyopencl.Event:
        with CallArguments(queue) as arguments:
            event = function(
                arguments.queue, *map(arguments, args), **convert_all(arguments, kwargs)
            )
        ledgers.count_event(event, sys._getframe(1))
        return event

    return enqueue


def convert_all(arguments: CallArguments, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: arguments(value) for name, value in kwargs.items()}


def p2p_copying(function: Callable[..., pyopencl.Event]) -> Callable[..., pyopencl.Event]:
    """As `queueing`, for the one function that takes a platform before its queue."""

    @functools.wraps(function)
    def enqueue(platform: pyopencl.Platform, queue: QueueLike, *args: Any, **kwargs: Any) -> Any:
        return queueing(functools.partial(function, platform))(queue, *args, **kwargs)

    return enqueue
