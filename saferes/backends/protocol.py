"""What the runtime needs from a backend.

A backend does as it is told, at once and without waiting. Checks, ordering and deferral belong to
the runtime, which holds the session's lock for every call unless a method says otherwise.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from saferes.source.build import Build
from saferes.source.signature import Request, Signature
from saferes.structs.ctype import Dialect


@dataclass(frozen=True)
class Device:
    """A device that a session can be opened on. `memory` is in bytes."""

    name: str
    backend: Dialect
    kind: Literal["gpu", "cpu", "other"]
    memory: int
    real_pointers: bool
    handle: int = field(repr=False)  # The CUDA ordinal, or the cl_device_id.

    def __str__(self) -> str:
        return f"{self.name} ({self.backend})"


class Memory:
    """One allocation. `address` is 0 where the device has no addresses."""

    __slots__ = ("address", "handle", "nbytes")

    def __init__(self, address: int, nbytes: int, handle: Any = None) -> None:
        self.address = address
        self.nbytes = nbytes
        self.handle = handle


NOWHERE = Memory(0, 0)


class Place(Protocol):
    """A range of an allocation. `address` is the allocation's address plus the offset."""

    @property
    def memory(self) -> Memory: ...
    @property
    def address(self) -> int: ...
    @property
    def span(self) -> Span: ...


class Span(NamedTuple):
    memory: Memory
    address: int
    nbytes: int

    @property
    def span(self) -> Span:
        return self

    def part(self, offset: int, nbytes: int) -> Span:
        return Span(self.memory, self.address + offset, nbytes)


NULL = Span(NOWHERE, 0, 0)


class Geometry(NamedTuple):
    threads: tuple[int, ...]
    block: tuple[int, ...] | None  # As long as `threads`. None leaves it to the backend.
    shared: int


class Launch(NamedTuple):
    """`values` holds, for each parameter, a `Place`, a number, bytes, or local memory's size."""

    function: Function
    geometry: Geometry
    values: Sequence[Any]
    reached: Sequence[Memory] = ()  # Through pointers inside the arguments.


class Copy(NamedTuple):
    target: Span
    source: Span


class Fill(NamedTuple):
    target: Span
    pattern: bytes  # Its length is a power of two that divides the target's address and size.


Step = Launch | Copy | Fill


class Marker(Protocol):
    """A point in a queue. Its driver object goes with its last reference, or with the backend."""

    def done(self) -> bool: ...
    def seconds_since(self, start: Any) -> float: ...
    def lend(self) -> Any: ...


class Queue(Protocol):
    """Runs its work in order. Host memory must stay valid until the copy has finished."""

    def run(self, step: Copy | Fill) -> None: ...
    def write(self, target: Span, host_address: int) -> None: ...
    def read(self, source: Span, host_address: int) -> None: ...
    def mark(self, timed: bool = False) -> Marker: ...
    def wait_for(self, marker: Any) -> None: ...
    def lend(self) -> Any: ...
    def close(self) -> None: ...


NO_NOTE = (object(), None)


class Launcher(Protocol):
    """Keeps a kernel's sizes and arguments between launches."""

    fire: Callable[..., None]  # Takes `Launch.values`, and queues the kernel.
    note: tuple[object, object]  # The runtime's record of what it configured, or NO_NOTE.

    def configure(self, queue: Any, geometry: Geometry, reached: Sequence[Memory] = ()) -> None:
        """It also clears `note`."""

    def inline(self) -> tuple[str, dict[str, Any]]:
        """The body of `fire`, whose values are `v0`, `v1`…, and the globals that it needs."""


class Function(Protocol):
    signature: Signature
    launcher: Launcher
    max_threads: int
    max_block: tuple[int, ...]
    max_shared: int
    before: Sequence[Copy]  # To run around each launch.
    after: Sequence[Copy]

    def lend(self) -> Any: ...
    def close(self) -> None: ...


class Module(Protocol):
    """`function` may compile, so it runs outside the lock."""

    build: Build
    writes_globals: bool

    def function(self, name: str) -> Function: ...
    def variable(self, name: str) -> Span: ...
    def binary(self) -> bytes: ...
    def close(self) -> None: ...


class Replay(Protocol):
    """Recorded steps, ready to run."""

    weight: int  # How many entries of a queue one run takes.

    def runner(self, queue: Any) -> Callable[[], None]: ...
    def update(self, index: int, values: Sequence[Any]) -> None: ...
    def close(self) -> None: ...


class Peer(Protocol):
    """Another library's queues, which use memory that we use too."""

    def before(self, queue: Any) -> None:
        """Make `queue` wait for the peer's work so far."""

    def after(self, queue: Any) -> None:
        """Make the peer wait for the work of `queue` so far."""


class Foreign(NamedTuple):
    """Another library's array."""

    span: Span
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_only: bool
    peer: Peer | None


class Backend(Protocol):
    """One session's context. Making one acquires nothing: `open` does."""

    device: Device
    alignment: int  # Of allocations, and of the pieces that arenas cut.
    max_allocation: int
    max_pattern: int
    queue_depth: int  # The bound on unfinished operations in one queue.
    snapshot_limit: int  # Up to this size, `write` from pageable memory does not wait.
    compiles_unlocked: bool  # Whether a compile may overlap other calls in the context.
    stages: bool  # Whether other copies should pass through page-locked memory.
    pointers_by_value: bool  # Whether a struct that is passed by value may hold pointers.
    recent: collections.deque[str]  # The last kernels launched, for the report of a fault.
    dlpack_device: tuple[int, int] | None
    consumers: Peer | None  # Whoever may use an export.

    @property
    def lost(self) -> bool:
        """Whether a fault has ruined the context. The user has been told."""

    def open(self) -> Queue:
        """Acquire the context, and give the default queue."""

    def close(self, keep: Collection[Memory] = ()) -> None:
        """Wait for the device, and free everything but `keep` and its context. No lock is held."""

    def entered(self) -> AbstractContextManager[object]: ...
    def free_bytes(self) -> int | None: ...
    def queue(self) -> Queue: ...

    def allocate(self, nbytes: int) -> Memory | None:
        """None if the device has no room."""

    def allocate_pinned(self, nbytes: int) -> Memory | None: ...
    def free(self, memory: Memory) -> None: ...
    def lend(self, place: Span) -> AbstractContextManager[Any]: ...
    def wrap(self, array: object) -> Foreign: ...
    def wrap_pointer(self, address: int, nbytes: int) -> tuple[Span, Peer | None]: ...
    def replay(self, steps: Sequence[Step]) -> Replay: ...

    def compile(self, request: Request) -> Module:
        """No lock is held, here and in `load`."""

    def load(self, binary: bytes) -> Module: ...
