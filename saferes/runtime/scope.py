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
from saferes.lifetime.record import Account, attach, dropped
from saferes.lifetime.release import abandon
from saferes.runtime import borrowing, hostdata, transfer
from saferes.runtime.buffer import After, Buffer
from saferes.runtime.context import Context, Spec
from saferes.runtime.device_struct import DeviceStruct, reached_by, write_struct
from saferes.runtime.event import Event, new_event, points_of
from saferes.runtime.fast_memory import reuse_block
from saferes.runtime.graph import Graph, new_graph
from saferes.runtime.kernel import Kernel
from saferes.runtime.param import Param, new_param
from saferes.runtime.pinned import HostBuffer, PinnedRecord
from saferes.runtime.program import Program, Source, binary_of, new_program, request_for
from saferes.runtime.region import Allocation, Region, allocate
from saferes.runtime.stream import Stream, lane_of, new_stream
from saferes.runtime.timer import Timer, new_timer

if TYPE_CHECKING:
    import ctypes

    from saferes.runtime.arena import Arena
    from saferes.runtime.session import Session

T = TypeVar("T", bound=np.generic)
S = TypeVar("S", bound="structs.StructInstance | ctypes.Structure")
R = TypeVar("R")
Shape = SupportsIndex | Sequence[SupportsIndex]
Typed = type[T] | np.dtype[T]
Untyped = DTypeLike | type


def _is_empty_list(value: object) -> bool:
    return isinstance(value, list | tuple) and not value


class Placement(TypedDict, total=False):
    stream: Stream | None
    after: After
    name: str | None


class Scope(Owner):
    """Owns what its methods make, and releases it all when it ends, without waiting for it."""

    _drops = True  # Whether its buffers also go with their last reference.

    def __init__(self, record: Account, context: Context) -> None:
        self._record = record
        self._context = context

    @property
    def session(self) -> Session:
        return self._context.session

    @property
    def backend(self) -> Literal["cuda", "opencl"]:
        return self.device.backend

    @property
    def device(self) -> Device:
        return self._context.backend.device

    @property
    def default_stream(self) -> Stream:
        return self.session._default_stream

    def synchronize(self) -> None:
        """Block until the work queued on every stream of the session has finished."""
        self._record.require_live()
        self._context.refuse_while_recording("a wait")
        self._context.tidy()
        self._context.wait_for_work(even_if_lost=True)

    def trim(self) -> None:
        """Give the driver the session's cached memory, waiting for the work that used it."""
        self._record.require_live()
        self._context.trim()

    def _allocate(self, spec: Spec, name: str | None, kind: str, label: str) -> Region:
        record = Allocation()
        record.kind, record.label = kind, label
        allocate(record, self._context.device_memory, spec, self._record, name)
        return record

    def _buffer(self, spec: Spec, name: str | None) -> Buffer[Any]:
        record = self._allocate(spec, name, "buffer", "")
        with self._context.lock:
            if record.ended is None:
                record.token = spec.token
            return Buffer(record, self._drops)

    def _initialised(
        self, spec: Spec, name: str | None, write: Callable[[Any], object]
    ) -> Buffer[Any]:
        buffer = self._buffer(spec, name)
        try:
            write(buffer)
        except BaseException as error:
            abandon(buffer._record, error)
            raise
        return buffer

    def _filled(
        self, spec: Spec, element: bytes, stream: Stream | None, after: After, name: str | None
    ) -> Buffer[Any]:
        lane, points = lane_of(self._context, stream), points_of(self._context, after)
        return self._initialised(spec, name, lambda buffer: buffer._fill(element, lane, points))

    @overload
    def empty(self, shape: Shape, dtype: Typed[T], *, name: str | None = None) -> Buffer[T]: ...
    @overload
    def empty(self, shape: Shape, dtype: Untyped, *, name: str | None = None) -> Buffer[Any]: ...
    def empty(self, shape: Shape, dtype: Any, *, name: str | None = None) -> Buffer[Any]:
        """A buffer with unspecified contents."""
        spec = self._context.spec(shape, dtype)
        if dropped:
            self._context.tidy()
        buffer: Buffer[Any] = object.__new__(Buffer)
        if name is None and (record := reuse_block(self._record, spec, buffer)):
            buffer._record = record
            return buffer
        return self._buffer(spec, name)

    @overload
    def zeros(self, shape: Shape, dtype: Typed[T], **place: Unpack[Placement]) -> Buffer[T]: ...
    @overload
    def zeros(self, shape: Shape, dtype: Untyped, **place: Unpack[Placement]) -> Buffer[Any]: ...
    def zeros(
        self,
        shape: Shape,
        dtype: Any,
        *,
        stream: Stream | None = None,
        after: After = None,
        name: str | None = None,
    ) -> Buffer[Any]:
        """A buffer whose every byte is zero."""
        spec = self._context.spec(shape, dtype)
        return self._filled(spec, bytes(spec.dtype.itemsize), stream, after, name)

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
        stream: Stream | None = None,
        after: After = None,
        name: str | None = None,
    ) -> Buffer[Any]:
        """A buffer filled with `value`."""
        spec = self._context.spec(shape, dtype)
        element = hostdata.fill_pattern(value, spec.dtype, spec.shape)
        return self._filled(spec, element, stream, after, name)

    @overload
    def upload(
        self, value: NDArray[T] | HostBuffer[T], dtype: None = None, **place: Unpack[Placement]
    ) -> Buffer[T]: ...
    @overload
    def upload(  # type: ignore[overload-overlap]
        self, value: S, *, lengths: structs.Lengths | None = None, **place: Unpack[Placement]
    ) -> DeviceStruct[S]: ...
    @overload
    def upload(
        self,
        value: list[S] | tuple[S, ...],
        dtype: type[S] | None = None,
        *,
        lengths: structs.Lengths | None = None,
        **place: Unpack[Placement],
    ) -> DeviceStruct[list[S]]: ...
    @overload
    def upload(
        self, value: ArrayLike, dtype: Typed[T], **place: Unpack[Placement]
    ) -> Buffer[T]: ...
    @overload
    def upload(
        self, value: ArrayLike, dtype: Untyped | None = None, **place: Unpack[Placement]
    ) -> Buffer[Any]: ...
    def upload(
        self,
        value: Any,
        dtype: Any = None,
        *,
        lengths: structs.Lengths | None = None,
        stream: Stream | None = None,
        after: After = None,
        name: str | None = None,
    ) -> Any:
        """Copy an array-like, or structs with all that they reach, to the device.

        `dtype` converts an array, and names the struct type of an empty list. `value` may change
        as soon as this returns.
        """
        context = self._context
        self._record.require_live()
        context.refuse_while_recording("an upload")
        lane, points = lane_of(context, stream), points_of(context, after)
        if type(value) is not np.ndarray or value.dtype.hasobject:
            value = hostdata.listed(value)
            item_type = dtype if structs.is_struct_type(dtype) else None
            if structs.holds_structs(value) or (item_type and _is_empty_list(value)):
                if dtype is not item_type:
                    raise ArgumentError(f"structs have their own layout, so drop dtype={dtype!r}")
                packed = structs.pack(value, context.target, lengths, item_type=item_type)
                return self._upload_structs(packed, lane, points, name)
        if lengths is not None:
            raise ArgumentError("lengths= is for ctypes structs; an array knows its own")
        if isinstance(value, HostBuffer) and dtype is None and value.session is self.session:
            value._require_in(context)
            copy = partial(
                Buffer._copy_pinned, host=value, upwards=True, lane=lane, points=points, wait=True
            )
            return self._initialised(context.spec(value.shape, value.dtype), name, copy)
        element, inner = (
            (None, ()) if dtype is None else hostdata.element_type(dtype, context.target)
        )
        array = hostdata.as_array(value, element)
        if inner and array.shape == (0,):
            array = array.reshape(0, *inner)
        if inner and array.shape[-len(inner) :] != inner:
            raise ArgumentError(f"the last axes of the data must be {inner}, not {array.shape}")

        def write(buffer: Buffer[Any]) -> None:
            record = buffer._record
            transfer.write(context, lane, record.span, hostdata.raw_bytes(array), [record], points)

        shape = len(array) if array.ndim == 1 else array.shape
        return self._initialised(context.spec(shape, array.dtype), name, write)

    def _upload_structs(
        self, packed: structs.Packed, lane: Any, after: transfer.After, name: str | None
    ) -> DeviceStruct[Any]:
        reach = reached_by(self._context, packed)
        spec = self._context.spec(packed.nbytes, np.uint8)
        record = self._allocate(spec, name, "struct", packed.image.label)
        try:
            struct: DeviceStruct[Any] = DeviceStruct(record, self._drops)
            struct._image, struct._reach = packed.image, reach
            write_struct(struct, packed, lane, after)
        except BaseException as error:
            abandon(record, error)
            raise
        return struct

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
        context, record = self._context, PinnedRecord()
        allocate(record, context.host_memory, context.spec(shape, dtype), self._record, name)
        return HostBuffer(record, drops=True)

    def wrap(self, array: object, *, name: str | None = None) -> Buffer[Any]:
        """A buffer over a contiguous CuPy, PyTorch, Numba or `pyopencl.array` array.

        Nothing is copied. Our work on it and the other library's are ordered both ways.
        """
        return borrowing.wrap(self._context, array, self._record, name)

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
        spec = self._context.spec(shape, dtype)
        return borrowing.wrap_pointer(spec, address, owner, self._record, name)

    def program(
        self,
        source: Source,
        *,
        cuda: Source | None = None,
        language: Literal["opencl", "cuda"] | None = None,
        structs: Iterable[type] = (),
        options: Iterable[str] = (),
        include_dirs: Iterable[Source] = (),
        name: str | None = None,
    ) -> Program:
        """Compile text or a `Path`. On CUDA, `cuda` takes the place of `source` if it is given."""
        context = self._context
        self._record.require_live()
        request = request_for(
            context.target, source, cuda, language, structs, options, include_dirs
        )
        return new_program(context, partial(context.backend.compile, request), self._record, name)

    def kernel(
        self,
        source: Source,
        name: str | None = None,
        *,
        cuda: Source | None = None,
        language: Literal["opencl", "cuda"] | None = None,
        structs: Iterable[type] = (),
        options: Iterable[str] = (),
        include_dirs: Iterable[Source] = (),
    ) -> Kernel:
        """Compile a program, and give the kernel `name`, or its only kernel."""
        program = self.program(
            source,
            cuda=cuda,
            language=language,
            structs=structs,
            options=options,
            include_dirs=include_dirs,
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
        load = partial(self._context.backend.load, binary_of(binary))
        return new_program(self._context, load, self._record, name)

    def stream(self, *, name: str | None = None) -> Stream:
        """Another stream. Uses of one allocation from several streams are ordered for you."""
        return new_stream(self._context, self._record, name)

    def event(self, stream: Stream | None = None, *, name: str | None = None) -> Event:
        """An event for the work queued on `stream` so far."""
        context = self._context
        context.refuse_while_recording("an event")
        lane = lane_of(context, stream)
        tick = context.submit(lane, None, needs=[self._record])
        return new_event(context, lane, tick, self._record, name)

    def timer(self, stream: Stream | None = None, *, name: str | None = None) -> Timer:
        """A `with` block that measures the device's time on `stream`."""
        return new_timer(self._context, stream, self._record, name)

    def scope(self, *, name: str | None = None) -> Scope:
        """A child that ends no later than this one."""
        record = Account("scope")
        attach(record, self._record, name)
        return Scope(record, self._context)

    def arena(
        self, capacity: int | None = None, *, limit: int | None = None, name: str | None = None
    ) -> Arena:
        """An arena that starts with `capacity` bytes, and never reserves more than `limit`."""
        from saferes.runtime.arena import new_arena  # Its frames are scopes.

        return new_arena(self._context, capacity, limit, self._record, name)

    def graph(self, fn: Callable[[], R], *, name: str | None = None) -> Graph[R]:
        """Record the launches, device copies and fills of `fn()`, without running them."""
        return new_graph(self._context, fn, self._record, name)

    @overload
    def param(self, dtype: Typed[T], value: Any = 0, *, name: str | None = None) -> Param[T]: ...
    @overload
    def param(self, dtype: Untyped, value: Any = 0, *, name: str | None = None) -> Param[Any]: ...
    def param(self, dtype: Any, value: Any = 0, *, name: str | None = None) -> Param[Any]:
        """A scalar argument whose `value` a graph takes anew at each replay."""
        return new_param(self._context, dtype, value, self._record, name)
