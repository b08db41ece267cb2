"""Kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, SupportsIndex

from saferes.backends.protocol import NO_NOTE, Function, Module
from saferes.errors import ArgumentError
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

_OPTIONS = {"grid", "block", "shared", "stream", "after"}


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

    def _resize(self, threads: Any, more: dict[str, Any]) -> bool:
        """Ready the fast path for these sizes, if it can serve them. Needs the lock."""
        function, launcher = self.function, self.function.launcher
        if type(threads) is type(launcher.note[0]) and (threads, more) == launcher.note:
            return True
        grid = block = None
        shared = 0
        if more:
            default_stream = self._context.session.default_stream
            if (
                not more.keys() <= _OPTIONS
                or more.get("stream") not in (None, default_stream)
                or more.get("after") is not None
            ):
                return False
            grid, block, shared = more.get("grid"), more.get("block"), more.get("shared", 0)
        geometry = geometry_of(function, threads, grid, block, shared)
        if self.record.ended is not None or function.before or not all(geometry.threads):
            return False
        launcher.configure(self._context.default.queue, geometry)
        try:
            hash((threads, grid, block, shared))  # A list could change under the note.
        except TypeError:
            return True
        launcher.note = (threads, more)
        return True

    def _launch_in_full(
        self,
        arguments: tuple[Any, ...],
        threads: Any,
        /,
        grid: Any = None,
        block: Any = None,
        shared: Any = 0,
        stream: Stream | None = None,
        after: After = None,
        **unknown: object,
    ) -> None:
        context, record = self._context, self.record
        record.require_live()
        if unknown:
            raise ArgumentError(
                f"kernel {self._name!r} takes its arguments by position, and has no option "
                f"{next(iter(unknown))}=; the options are {', '.join(sorted(_OPTIONS))} and threads"
            )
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
        self.entry.function.launcher.note = NO_NOTE
        if (handle := self.handle()) is not None:
            handle.__setstate__((_refuse, (self,), None, vars(handle)))

    def dispose(self) -> None:
        # `program["name"](…)` in a loop drops a handle each time, and must not make a kernel.
        if self.ended != (None, DROPPED):
            self._forget(self.entry)


def _refuse(record: Record, *arguments: object, **options: object) -> None:
    raise record.released_error()


if TYPE_CHECKING:
    from saferes.runtime.program import Program

    _Callable = object
else:
    _Callable = partial  # Calling it reaches the generated function with no Python in between.


class Kernel(Member, _Callable):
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

        def __new__(cls, record, program):
            return partial.__new__(cls, record.entry.launch)

        def __get__(self, instance, owner=None):
            return self  # As a class attribute, a partial would bind like a method.

    def __init__(self, record: KernelRecord, program: Member) -> None:
        super().__init__(record, drops=True)
        self._parent = program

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
