"""The scope, whose methods make every resource of a session."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, TypedDict, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from saferes import structs
from saferes.backends.protocol import Device
from saferes.errors import ArgumentError
from saferes.lifetime.owner import Owner
from saferes.lifetime.release import abandon, release_awaited
from saferes.runtime.launch.graph import Graph, new_graph
from saferes.runtime.launch.kernel import Kernel
from saferes.runtime.launch.program import Program, Source, binary_of, new_program, request_for
from saferes.runtime.memory.allocation import ScopeRecord, new_scope
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources import borrowing, making
from saferes.runtime.resources.base import new_handle
from saferes.runtime.resources.buffer import Buffer
from saferes.runtime.resources.device_struct import DeviceStruct
from saferes.runtime.resources.event import After, Event, event_now
from saferes.runtime.resources.image import Image
from saferes.runtime.resources.mirror import Mirror, new_mirror
from saferes.runtime.resources.param import Param, new_param
from saferes.runtime.resources.pinned import HostBuffer
from saferes.runtime.resources.stream import AnyStream, Stream, new_stream
from saferes.runtime.resources.timer import Timer, new_timer
from saferes.structs.pytorch import TorchDType

if TYPE_CHECKING:
    import ctypes

    from saferes.runtime.scopes.arena import Arena
    from saferes.runtime.scopes.session import Session

T = TypeVar("T", bound=np.generic)
S = TypeVar("S", bound="structs.StructInstance | ctypes.Structure")
C = TypeVar("C", bound="structs.StructInstance")
R = TypeVar("R")
Shape = SupportsIndex | Sequence[SupportsIndex]
Typed = type[T] | np.dtype[T]
Untyped = DTypeLike | type | TorchDType


class Placement(TypedDict, total=False):
    stream: AnyStream
    after: After
    name: str | None


class ImageOptions(Placement, total=False):
    channels: int
    normalized: bool


class Scope(Owner):
    """Owns what its methods make, and releases it all when it ends, without waiting for it."""

    _record: ScopeRecord

    def __init__(self, *arguments: object, **options: object) -> None:
        raise ArgumentError(
            f"gpu.{type(self).__name__} is for annotations; gpu.session() opens a session, "
            "s.scope() a scope, and arena.frame() a frame"
        )

    @property
    def _state(self) -> SessionState:
        return self._record.state

    @property
    def session(self) -> Session:
        session: Session = self._state.session
        return session

    @property
    def backend(self) -> Literal["cuda", "opencl"]:
        return self.device.backend

    @property
    def device(self) -> Device:
        return self._state.backend.device

    @property
    def default_stream(self) -> Stream:
        return self.session._default_stream

    def synchronize(self) -> None:
        """Block until the work queued on every stream of the session has finished."""
        self._record.require_live()
        self._state.refuse_while_recording("a wait")
        if not self._state.lock.held_here():  # A signal handler may wait, but not tidy.
            release_awaited()
            self._state.tidy()
        self._state.wait_for_work(even_if_lost=True)

    def trim(self) -> None:
        """Give the driver the session's cached memory, waiting for the work that used it."""
        self._record.require_live()
        self._state.trim()

    @overload
    def empty(self, shape: Shape, dtype: Typed[T], *, name: str | None = None) -> Buffer[T]: ...
    @overload
    def empty(self, shape: Shape, dtype: Untyped, *, name: str | None = None) -> Buffer[Any]: ...
    def empty(self, shape: Shape, dtype: Any, *, name: str | None = None) -> Buffer[Any]:
        """A buffer with unspecified contents."""
        return making.empty(self._record, shape, dtype, name)

    @overload
    def zeros(self, shape: Shape, dtype: Typed[T], **place: Unpack[Placement]) -> Buffer[T]: ...
    @overload
    def zeros(self, shape: Shape, dtype: Untyped, **place: Unpack[Placement]) -> Buffer[Any]: ...
    def zeros(
        self,
        shape: Shape,
        dtype: Any,
        *,
        stream: AnyStream = None,
        after: After = None,
        name: str | None = None,
    ) -> Buffer[Any]:
        """A buffer whose every byte is zero."""
        return making.full(self._record, shape, making.ZERO_BYTES, dtype, stream, after, name)

    @overload
    def full(
        self, shape: Shape, value: Any, dtype: Typed[T], **place: Unpack[Placement]
    ) -> Buffer[T]: ...
    @overload
    def full(
        self, shape: Shape, value: Any, dtype: Untyped, **place: Unpack[Placement]
    ) -> Buffer[Any]: ...
    def full(
        self,
        shape: Shape,
        value: Any,
        dtype: Any,
        *,
        stream: AnyStream = None,
        after: After = None,
        name: str | None = None,
    ) -> Buffer[Any]:
        """A buffer filled with `value`."""
        return making.full(self._record, shape, value, dtype, stream, after, name)

    @overload
    def upload(
        self, value: NDArray[T] | HostBuffer[T], dtype: None = None, **place: Unpack[Placement]
    ) -> Buffer[T]: ...
    @overload
    def upload(  # type: ignore[overload-overlap]
        self, value: S, *, lengths: structs.Lengths | None = None, **place: Unpack[Placement]
    ) -> DeviceStruct[S]: ...
    @overload
    def upload(  # type: ignore[overload-overlap]
        self,
        value: list[S] | tuple[S, ...],
        dtype: type[S] | None = None,
        *,
        lengths: structs.Lengths | None = None,
        **place: Unpack[Placement],
    ) -> DeviceStruct[list[S]]: ...
    @overload
    def upload(self, value: list[Any], dtype: type[C], **place: Unpack[Placement]) -> Any: ...
    @overload
    def upload(
        self, value: ArrayLike, dtype: Typed[T], **place: Unpack[Placement]
    ) -> Buffer[T]: ...
    @overload
    def upload(  # type: ignore[overload-overlap]
        self, value: ArrayLike, dtype: Untyped | None = None, **place: Unpack[Placement]
    ) -> Buffer[Any]: ...
    @overload
    def upload(
        self, value: object, dtype: type[C], **place: Unpack[Placement]
    ) -> DeviceStruct[C]: ...
    def upload(
        self,
        value: Any,
        dtype: Any = None,
        *,
        lengths: structs.Lengths | None = None,
        stream: AnyStream = None,
        after: After = None,
        name: str | None = None,
    ) -> Any:
        """Copy an array-like, or structs with all that they reach, to the device.

        `dtype` converts an array, or names the struct that your own objects stand for. `value` may
        change as soon as this returns.
        """
        return making.upload(self._record, value, dtype, lengths, stream, after, name)

    @overload
    def mirror(self, value: C, dtype: None = None, **place: Unpack[Placement]) -> Mirror[C]: ...
    @overload
    def mirror(
        self, value: list[C], dtype: None = None, **place: Unpack[Placement]
    ) -> Mirror[list[C]]: ...
    @overload
    def mirror(  # type: ignore[overload-overlap]
        self, value: list[Any], dtype: type[C], **place: Unpack[Placement]
    ) -> Mirror[list[C]]: ...
    @overload
    def mirror(self, value: object, dtype: type[C], **place: Unpack[Placement]) -> Mirror[C]: ...
    def mirror(
        self,
        value: Any,
        dtype: Any = None,
        *,
        stream: AnyStream = None,
        after: After = None,
        name: str | None = None,
    ) -> Any:
        """Upload structs and keep the host objects, for `push` and `pull` of single ones."""
        return new_mirror(self._record, value, dtype, stream, after, name)

    @overload
    def image(
        self, value: NDArray[T] | HostBuffer[T], dtype: None = None, **options: Unpack[ImageOptions]
    ) -> Image[T]: ...
    @overload
    def image(
        self, value: Shape | ArrayLike, dtype: Typed[T], **options: Unpack[ImageOptions]
    ) -> Image[T]: ...
    @overload
    def image(
        self,
        value: Shape | ArrayLike,
        dtype: Untyped | None = None,
        **options: Unpack[ImageOptions],
    ) -> Image[Any]: ...
    def image(
        self,
        value: Any,
        dtype: Any = None,
        *,
        channels: int = 1,
        normalized: bool = False,
        stream: AnyStream = None,
        after: After = None,
        name: str | None = None,
    ) -> Any:
        """An image with the data of an array, or of a shape and with unspecified contents.

        With several `channels`, those are the last axis. With `normalized`, kernels see integers
        of 8 or 16 bits as floats.
        """
        return making.image(self._record, value, dtype, channels, normalized, stream, after, name)

    @overload
    def pinned(
        self, shape: Shape, dtype: Typed[T], *, name: str | None = None
    ) -> HostBuffer[T]: ...
    @overload
    def pinned(
        self, shape: Shape, dtype: Untyped, *, name: str | None = None
    ) -> HostBuffer[Any]: ...
    def pinned(self, shape: Shape, dtype: Any, *, name: str | None = None) -> HostBuffer[Any]:
        """Page-locked host memory with unspecified contents."""
        return making.pinned(self._record, shape, dtype, name)

    def wrap(
        self, array: object, *, name: str | None = None, stream: AnyStream = None
    ) -> Buffer[Any]:
        """A buffer over another library's contiguous array. Nothing is copied.

        Our work on it is ordered both ways with all of that library's, or with `stream` alone.
        """
        return borrowing.wrap(self._state, array, stream, self._record, name)

    def wrap_pointer(
        self,
        address: SupportsIndex | Any,
        shape: Shape,
        dtype: Untyped,
        owner: object = None,
        *,
        name: str | None = None,
    ) -> Buffer[Any]:
        """A buffer over a device address. It holds `owner` until its queued work has ended."""
        return borrowing.wrap_pointer(self._record, address, shape, dtype, owner, name)

    def program(
        self,
        source: Source | Sequence[Source],
        *,
        cuda: Source | Sequence[Source] | None = None,
        language: Literal["opencl", "cuda"] | None = None,
        structs: Iterable[type] = (),
        options: Iterable[str] = (),
        include_dirs: Iterable[Source] = (),
        name: str | None = None,
        compiler: Literal["nvrtc", "nvcc"] | None = None,
    ) -> Program:
        """Compile text, a `Path`, or a list of them that belong together.

        On CUDA, `cuda` takes the place of `source` if it is given, and `compiler="nvcc"` builds
        whole `.cu` files, host code and all.
        """
        state = self._state
        self._record.require_live()
        request = request_for(
            state.target, source, cuda, language, structs, options, include_dirs, compiler
        )
        return new_program(state, partial(state.backend.compile, request), self._record, name)

    def kernel(
        self,
        source: Source | Sequence[Source],
        name: str | None = None,
        *,
        cuda: Source | Sequence[Source] | None = None,
        language: Literal["opencl", "cuda"] | None = None,
        structs: Iterable[type] = (),
        options: Iterable[str] = (),
        include_dirs: Iterable[Source] = (),
        compiler: Literal["nvrtc", "nvcc"] | None = None,
    ) -> Kernel:
        """Compile a program, and give the kernel `name`, or its only kernel."""
        program = self.program(
            source,
            cuda=cuda,
            language=language,
            structs=structs,
            options=options,
            include_dirs=include_dirs,
            compiler=compiler,
        )
        try:
            if name is None and not program.names:
                raise ArgumentError("the source has no kernel; mark one __kernel, or __global__")
            if name is None and len(program.names) != 1:
                raise ArgumentError(f"name the kernel to take: the source has {program.names}")
            kernel = program[program.names[0] if name is None else name]
        except BaseException as error:
            abandon(program._record, error)
            raise
        kernel._own_program = program._record
        return kernel

    def load(self, binary: bytes | str | os.PathLike[str], *, name: str | None = None) -> Program:
        """A program from PTX, a cubin, a fatbin or an OpenCL binary."""
        load = partial(self._state.backend.load, binary_of(binary))
        return new_program(self._state, load, self._record, name)

    def stream(self, *, name: str | None = None, priority: int = 0) -> Stream:
        """Another stream. Uses of one allocation from several streams are ordered for you.

        On CUDA, the blocks of a stream with a lower `priority`, such as -1, start sooner.
        """
        return new_stream(self._state, priority, self._record, name)

    def event(self, stream: AnyStream = None, *, name: str | None = None) -> Event:
        """An event for the work queued on `stream` so far."""
        return event_now(self._record, stream, name)

    def timer(self, stream: AnyStream = None, *, name: str | None = None) -> Timer:
        """A `with` block that measures the device's time on `stream`."""
        return new_timer(stream, self._record, name)

    def scope(self, *, name: str | None = None) -> Scope:
        """A child that ends no later than this one."""
        return new_handle(Scope, new_scope(self._record, name), False)

    def arena(
        self, capacity: int | None = None, *, limit: int | None = None, name: str | None = None
    ) -> Arena:
        """An arena that starts with `capacity` bytes, and never reserves more than `limit`."""
        from saferes.runtime.scopes.arena import new_arena  # Its frames are scopes.

        return new_arena(self._state, capacity, limit, self._record, name)

    def graph(
        self, fn: Callable[[], R], *, name: str | None = None, capture: bool = False
    ) -> Graph[R]:
        """Record the launches, device copies and fills of `fn()`, without running them.

        With `capture`, the work of PyTorch and CuPy is recorded too.
        """
        return new_graph(self._state, fn, capture, self._record, name)

    @overload
    def param(self, dtype: Typed[T], value: Any = 0, *, name: str | None = None) -> Param[T]: ...
    @overload
    def param(self, dtype: Untyped, value: Any = 0, *, name: str | None = None) -> Param[Any]: ...
    def param(self, dtype: Any, value: Any = 0, *, name: str | None = None) -> Param[Any]:
        """A scalar argument whose `value` a graph takes anew at each replay."""
        return new_param(self._state, dtype, value, self._record, name)
