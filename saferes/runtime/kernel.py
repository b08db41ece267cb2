"""Kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, SupportsIndex

from saferes.backends.protocol import Function, Module
from saferes.lifetime.record import DROPPED, Record
from saferes.lifetime.release import release
from saferes.runtime import guards
from saferes.runtime.binding import Binder
from saferes.runtime.buffer import After
from saferes.runtime.context import Context
from saferes.runtime.event import points_of
from saferes.runtime.fast_launch import fast_launch
from saferes.runtime.geometry import geometry_of
from saferes.runtime.member import Member
from saferes.runtime.region import Region
from saferes.runtime.stream import Stream, lane_of

Sizes = SupportsIndex | Sequence[SupportsIndex]


class Entry:
    """A kernel's driver object and checks. Its program keeps it between `Kernel` handles."""

    record: KernelRecord

    def __init__(
        self, context: Context, module: Module, name: str, function: Function, globals_: Region
    ) -> None:
        self.function = function
        self._context = context
        self._name = name
        self._globals = globals_
        self._writes_globals = module.writes_globals
        self._binder = Binder(context, module.build, name, function)
        self.launch = fast_launch(
            context, function, self._binder.accepted, self._resize, self._launch_in_full
        )

    def _resize(self, threads: Any, grid: Any, block: Any, shared: Any) -> bool:
        """Ready the fast path for these sizes, if it can serve them. Needs the lock."""
        function = self.function
        geometry = geometry_of(function, threads, grid, block, shared)
        if self.record.ended is not None or function.before or not all(geometry.threads):
            return False
        function.launcher.configure(self._context.default.queue, geometry)
        note = (type(threads), threads, grid, block, shared)
        try:
            hash(note)  # A list or an array could change under the note.
        except TypeError:
            return True
        function.launcher.note = note
        return True

    def _launch_in_full(
        self,
        arguments: tuple[Any, ...],
        threads: Any,
        grid: Any,
        block: Any,
        shared: Any,
        stream: Stream | None,
        after: After,
    ) -> None:
        context, record = self._context, self.record
        record.require_live()
        geometry = geometry_of(self.function, threads, grid, block, shared)
        lane, points = lane_of(context, stream), points_of(context, after)
        operation = self._binder.bind(arguments, geometry, lane)
        operation.needs = [record, *operation.needs]
        if context.debug:
            roots = dict.fromkeys(use.root for use in (*operation.reads, *operation.writes))
            operation.kernel = self._name
            operation.guarded = [root.guarded for root in roots if root.guarded]
        if self._writes_globals:
            operation.writes = [*operation.writes, self._globals]
        elif context.tracking or context.recordings:
            operation.reads = [*operation.reads, self._globals]
        context.run(operation, lane, points)
        if context.debug and context.recording() is None:
            guards.check(context, lane, self._name, operation.guarded)


class KernelRecord(Record):
    kind = "kernel"
    tree: Context

    def __init__(self, entry: Entry, forget: Callable[[Entry], None]) -> None:
        self.entry = entry
        self._forget = forget

    def expire(self) -> None:
        self.entry.function.launcher.note = None
        if (handle := self.handle()) is not None:
            handle.__call__ = partial(_refuse, self)

    def dispose(self) -> None:
        # `program["name"](…)` in a loop drops a handle each time, and must not make a kernel.
        if self.ended != (None, DROPPED):
            self._forget(self.entry)


def _refuse(record: Record, *arguments: object, **options: object) -> None:
    raise record.released_error()


class Kernel(Member):
    """Call it to queue a launch, once its arguments are checked against its signature."""

    _record: KernelRecord
    _own_program: Record | None = None  # Made by `s.kernel()` for this kernel alone.

    if TYPE_CHECKING:

        def __call__(
            self,
            *arguments: object,
            threads: Sizes | None = None,
            grid: Sizes | None = None,
            block: Sizes | None = None,
            shared: int = 0,
            stream: Stream | None = None,
            after: After = None,
        ) -> None: ...

    else:
        __slots__ = ("__call__",)  # Each instance has its own, with no call in between.

    def __init__(self, record: KernelRecord, program: Member) -> None:
        super().__init__(record, drops=True)
        self._parent = program
        setattr(self, "__call__", record.entry.launch)  # noqa: B010

    @property
    def program(self) -> Program:
        assert isinstance(self._parent, Member)
        return self._parent  # type: ignore[return-value]

    @property
    def max_block(self) -> int:
        """The most threads that one block of this kernel can have."""
        return self._record.entry.function.max_threads

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            release(self._record, error)
        finally:
            if self._own_program is not None and not self._own_program.children:
                release(self._own_program, error)

    def release(self) -> None:
        self.__exit__(None, None, None)

    @contextlib.contextmanager
    def native(self) -> Iterator[Any]:
        """Lend a `pyopencl.Kernel` or a `CUfunction` for the block."""
        record, function = self._record, self._record.entry.function
        record.require_live()
        yield function.lend()


if TYPE_CHECKING:
    from saferes.runtime.program import Program
