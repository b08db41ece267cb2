"""What the runtime needs from a backend.

A backend does as it is told, at once and without waiting. Checks, ordering and deferral belong to
the runtime, which holds the session's lock for every call unless a method says otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from saferes.backends.foreign import Libraries, Library
from saferes.backends.images import ImageFormat, ImageLimits, Sampler
from saferes.backends.steps import Copy, Launch, Memory, Queue, Replay, Span, Step
from saferes.source.build import Build
from saferes.source.signature import Request, Signature
from saferes.structs.ctype import Dialect


@dataclass(frozen=True)
class Device:
    """A device that a session can be opened on. Sizes of memory are in bytes."""

    name: str
    backend: Dialect
    kind: Literal["gpu", "cpu", "other"]
    memory: int
    real_pointers: bool
    handle: int = field(repr=False)  # The CUDA ordinal, or the cl_device_id.
    compute_units: int = field(default=0, repr=False, compare=False)  # CUDA's multiprocessors.
    max_block: int = field(default=0, repr=False, compare=False)  # Threads in one block.
    max_shared: int = field(default=0, repr=False, compare=False)  # For one block.
    has_float64: bool = field(default=False, repr=False, compare=False)
    has_images: bool = field(default=False, repr=False, compare=False)
    has_compiler: bool = field(default=True, repr=False, compare=False)  # Else binaries only.

    def __str__(self) -> str:
        return f"{self.name} ({self.backend})"


class Function(Protocol):
    signature: Signature
    max_threads: int
    max_block: tuple[int, ...]
    max_shared: int
    before: Sequence[Copy]  # To run around each launch.
    after: Sequence[Copy]

    def new_launch(self) -> Launch:
        """It needs no lock."""

    def max_active_blocks(self, threads: int, shared: int) -> int: ...
    def lend(self) -> Any: ...
    def close(self) -> None: ...


class Module(Protocol):
    """`function` may compile, so it runs outside the lock."""

    build: Build
    has_globals: bool
    writes_globals: bool

    def function(self, name: str) -> Function: ...
    def variable(self, name: str) -> Span: ...
    def binary(self) -> bytes: ...
    def close(self) -> None: ...


class Peer(Protocol):
    """Another library's queues, which use memory that we use too."""

    def before(self, queue: Any) -> None:
        """Make `queue` wait for the peer's work so far."""

    def after(self, queue: Any) -> None:
        """Make the peer wait for the work of `queue` so far."""


class GraphCapture(Protocol):
    """Takes what is queued on `queue` into a graph. Other libraries have that as their stream.

    No lock is held, since its methods run their code.
    """

    queue: Queue

    def begin(self) -> None: ...

    def note(self, queue: Queue, launch: Launch) -> None:
        """`launch` has just been captured, and the replay will be asked to update it."""

    def finish(self) -> Replay: ...
    def abandon(self) -> None: ...
    def peers(self) -> list[Peer]:
        """The libraries that may have taken part."""


class Watched(NamedTuple):
    """Memory that another library can reach."""

    description: Callable[[], str]
    span: Span
    origin: tuple[int, int] | None = None  # As in `ForeignArray`.
    library: Library | None = None  # Whose it is.
    exported_in: tuple[str, ...] = ()  # The files of the code that took its exports.
    counts_earlier: bool = True  # Whether work before the call to `watch` counts too.


class ArrayLayout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None
    address: int  # Of the first element.


class Lookout(Protocol):
    """Notices other libraries' work in this thread, which a recording would leave out.

    No lock is held.
    """

    advice: str

    def begin(self) -> None: ...
    def watch(self, watched: Watched) -> None: ...

    def finish(self) -> Watched | None:
        """Something that was worked on."""

    def abandon(self, error: BaseException) -> None:
        """It may raise a clearer error."""


class Backend(Protocol):
    """One session's context. Making one acquires nothing: `open` does."""

    device: Device
    alignment: int  # Of allocations, and of the pieces that arenas cut.
    max_allocation: int
    max_pattern: int
    queue_depth: int  # How many unfinished entries a queue can safely hold.
    snapshot_limit: int  # Up to this size, `write` from pageable memory does not wait.
    compiles_unlocked: bool  # Whether a compile may overlap other calls in the context.
    stages: bool  # Whether other copies should pass through page-locked memory.
    pointers_by_value: bool  # Whether a struct that is passed by value may hold pointers.
    dlpack_device: tuple[int, int] | None
    consumers: Peer | None  # Whoever may use an export.
    consumers_are_all: bool  # Whether that is every queue of the context.
    libraries: Libraries

    @property
    def lost(self) -> bool:
        """Whether a fault has ruined the context. The user has been told."""

    def open(self, exact: bool) -> Queue:
        """Acquire the context, and give the default queue.

        If it is `exact`, memory and kernels are made as the driver's checkers see them best.
        """

    def close(self, keep: Collection[Memory | Module] = (), is_in_use: bool = False) -> None:
        """Wait for the device, and free everything but `keep` and its context. No lock is held.

        If that `is_in_use` by consumers, their work is waited for before any of it is freed.
        """

    def entered(self) -> AbstractContextManager[object]: ...
    def free_bytes(self) -> int | None: ...
    def queue(self, priority: int = 0) -> Queue: ...

    def allocate(self, nbytes: int) -> Memory | None:
        """None if the device has no room."""

    def allocate_pinned(self, nbytes: int) -> Memory | None: ...

    def image_limits(self, axes: int) -> ImageLimits: ...
    def allocate_image(self, image_format: ImageFormat) -> Memory | None: ...

    def sampler(self, sampler: Sampler) -> int:
        """For a `sampler_t`. It lasts as long as the backend."""

    def shares_work_with(self, other: Backend) -> bool:
        """Whether its queues can wait for the other's markers, and copy its memory. No lock."""

    def reach_memory_of(self, other: Backend) -> None:
        """Make such copies direct, if the devices allow it. Both locks are held."""

    def free(self, memory: Memory) -> None:
        """It also works after `close`, on what that kept."""

    def lend(self, place: Span) -> AbstractContextManager[Any]: ...

    def as_array(self, place: Span, layout: ArrayLayout, lease: object, peer: Any) -> Any:
        """An array in `place` that keeps `lease`, and that `peer` stands for. No lock is held."""

    def array_peer(self, known: Peer | None) -> Peer:
        """Whoever will use the arrays over memory whose peer is `known`."""

    def wrap_pointer(self, address: int, nbytes: int) -> tuple[Span, Peer | None]: ...
    def is_on_device(self, address: int) -> bool: ...
    def replay(self, steps: list[Step]) -> Replay: ...
    def capture(self) -> GraphCapture | None: ...
    def lookout(self) -> Lookout: ...

    def watch_graph(self, queue: Queue) -> Callable[[], bool]:
        """Tells when the graph that `queue` is captured into has gone, with all its replays."""

    def compile(self, request: Request) -> Module:
        """No lock is held, here and in `load`."""

    def load(self, binary: bytes) -> Module: ...
