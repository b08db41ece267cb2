"""Kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

from saferes.errors import ArgumentError
from saferes.lifetime.record import DROPPED, Record
from saferes.lifetime.release import release
from saferes.native.holder import often_called
from saferes.runtime.launch.launcher import Launcher
from saferes.runtime.resources.base import SessionResource
from saferes.runtime.resources.event import After
from saferes.runtime.resources.stream import AnyStream

if TYPE_CHECKING:
    from saferes.runtime.launch.program import Program

Sizes = SupportsIndex | Sequence[SupportsIndex]


class KernelParameter(NamedTuple):
    name: str
    type: str  # As the source spells it, such as "const float *".


class KernelRecord(Record):
    kind = "kernel"

    def __init__(self, launcher: Launcher, forget: Callable[[KernelRecord], None]) -> None:
        self.launcher = launcher
        self._forget = forget

    def was_dropped(self) -> bool:
        return self.ended == (None, DROPPED)

    def dispose(self) -> None:
        # `program["name"](…)` in a loop drops a handle each time, and must not make a kernel.
        if not self.was_dropped():
            self._forget(self)


def _record_of(kernel: Kernel, unknown_options: dict[str, Any]) -> KernelRecord:
    record = kernel._record
    if unknown_options:
        record.require_live()
        raise ArgumentError(
            f"kernel {record.launcher.name!r} takes its arguments by position, and has no option "
            f"{next(iter(unknown_options))}=; the options are after, block, cluster, "
            "cooperative, grid, offset, shared, stream and threads"
        )
    return record


@often_called
class Kernel(SessionResource):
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
            stream: AnyStream = None,
            after: After = None,
            cooperative: bool = False,
            cluster: Sizes | None = None,
            offset: Sizes | None = None,
        ) -> None: ...

    else:  # It takes unknown options only to say what is wrong with them.

        def __call__(
            self,
            /,
            *arguments,
            threads=None,
            grid=None,
            block=None,
            shared=0,
            stream=None,
            after=None,
            cooperative=False,
            cluster=None,
            offset=None,
            **unknown,
        ):
            """Queue a launch of `threads` work-items, or of `grid` blocks."""
            record = _record_of(self, unknown)
            record.launcher.launch(
                record,
                arguments,
                threads,
                grid,
                block,
                shared,
                stream,
                after,
                cooperative,
                cluster,
                offset,
            )

    @property
    def program(self) -> Program:
        return self._parent  # type: ignore[return-value]

    @property
    def max_block(self) -> int:
        """The most threads that one block of this kernel can have."""
        return self._record.launcher.function.max_threads

    @property
    def parameters(self) -> tuple[KernelParameter, ...]:
        """The name and the type of each."""
        signature = self._record.launcher.function.signature
        return tuple([KernelParameter(each.name, each.spelling) for each in signature.parameters])

    def max_active_blocks(self, block: Sizes, shared: int = 0) -> int:
        """How many such blocks one multiprocessor of a CUDA device can hold at once."""
        record = self._record
        record.require_live()
        return record.launcher.max_active_blocks(block, shared)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            release(self._record, error)
        finally:
            program = self._own_program
            if program is not None and all(child.ended for child in program.members()):
                release(program, error)

    def release(self) -> None:
        self.__exit__(None, None, None)

    @contextlib.contextmanager
    def native(self) -> Iterator[Any]:
        """Lend a `pyopencl.Kernel` or a `CUfunction` for the block."""
        self._record.require_live()
        yield self._record.launcher.function.lend()
