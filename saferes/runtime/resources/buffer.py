"""Typed device memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import TypeVar

from saferes.errors import ArgumentError
from saferes.lifetime.record import attach
from saferes.lifetime.release import abandon
from saferes.runtime.host.elements import ElementType, shape_of
from saferes.runtime.host.indexing import select
from saferes.runtime.memory import exports
from saferes.runtime.memory.allocation import scope_of
from saferes.runtime.memory.region import Region, new_view
from saferes.runtime.ordering.operation import ActionStep, Operation
from saferes.runtime.resources import copies
from saferes.runtime.resources.base import SessionResource, new_handle
from saferes.runtime.resources.event import After, Event
from saferes.runtime.resources.pinned import HostBuffer, Shaped
from saferes.runtime.resources.stream import AnyStream, progress_of
from saferes.structs import DeviceArray
from saferes.structs.pytorch import TorchDType

T = TypeVar("T", bound=np.generic, default=Any)
U = TypeVar("U", bound=np.generic)

_MAX_KEPT_VIEWS = 32


class Buffer(Shaped, DeviceArray[T]):
    """An array on the device, in C order and native byte order."""

    _exported = False

    @property
    def dtype(self) -> np.dtype[T]:
        return self._record.element.dtype

    @property
    def _address(self) -> int:
        return self._record.address

    @overload
    def upload(
        self,
        host: ArrayLike | HostBuffer[T],
        *,
        stream: AnyStream = None,
        after: After = None,
        wait: Literal[True] = True,
    ) -> None: ...
    @overload
    def upload(
        self,
        host: HostBuffer[T],
        *,
        stream: AnyStream = None,
        after: After = None,
        wait: Literal[False],
    ) -> Event: ...
    def upload(
        self, host: Any, *, stream: AnyStream = None, after: After = None, wait: bool = True
    ) -> Event | None:
        """Copy `host` in. It may change once this returns, or once the event is done."""
        return copies.upload(self._record, host, stream, after, wait)

    @overload
    def download(
        self,
        out: NDArray[T] | HostBuffer[T] | None = None,
        *,
        stream: AnyStream = None,
        after: After = None,
        wait: Literal[True] = True,
    ) -> NDArray[T]: ...
    @overload
    def download(
        self,
        out: HostBuffer[T],
        *,
        stream: AnyStream = None,
        after: After = None,
        wait: Literal[False],
    ) -> Event: ...
    def download(
        self,
        out: Any = None,
        *,
        stream: AnyStream = None,
        after: After = None,
        wait: bool = True,
    ) -> Any:
        """The finished data, in `out` or in a new array. With `wait=False`, an event for it."""
        return copies.download(self._record, out, stream, after, wait)

    def copy_from(
        self, buffer: Buffer[T], *, stream: AnyStream = None, after: After = None
    ) -> None:
        """Copy on the device. The two may overlap."""
        if not isinstance(buffer, Buffer):
            raise ArgumentError(
                f"copy_from() takes a Buffer, not {type(buffer).__name__}; upload() takes host data"
            )
        copies.copy(self._record, buffer._record, stream, after)

    def fill(self, value: Any, *, stream: AnyStream = None, after: After = None) -> None:
        """Set every element to `value`, or every row to a `value` of the rows' shape."""
        copies.fill(self._record, value, stream, after)

    def copy(
        self, *, stream: AnyStream = None, after: After = None, name: str | None = None
    ) -> Buffer[T]:
        """A new buffer of the same scope, with the same contents."""
        record = self._record
        record.require_live()
        scope = scope_of(record)
        region = scope.new_region()
        region.set_up(scope.state, "buffer", record.element, record.shape)
        scope.provide(
            region, name, progress_of(scope.state, stream, record.home), stream is not None
        )
        try:
            twin: Buffer[T] = new_handle(Buffer, region, not scope.keeps_dropped)
            copies.copy(region, record, stream, after)
        except BaseException as error:
            abandon(region, error)
            raise
        return twin

    def item(self, *, stream: AnyStream = None, after: After = None) -> Any:
        """The one element, as a Python number."""
        if self.size != 1:
            raise ArgumentError(
                f"item() needs one element, and {self._record.describe()} has {self.size:,}; "
                "index it first, or use download()"
            )
        return self.download(stream=stream, after=after).item()

    def as_array(self) -> Any:
        """The same memory as a CuPy array on CUDA, or a `pyopencl.array.Array` on OpenCL."""
        return exports.device_array(self._record)

    def __getitem__(self, index: slice | int | tuple[slice | int, ...]) -> Buffer[T]:
        """A view of a contiguous part: `b[2:6]`, `b[3]`, `b[3, 2:6]`."""
        return _part_of(self, index)

    if not TYPE_CHECKING:

        def __setitem__(self, index, value):
            raise ArgumentError(
                f"{self._record.describe()} takes no assignment; "
                "call upload(), fill() or copy_from() on buffer[index]"
            )

    def reshape(self, *shape: Any) -> Buffer[T]:
        """A view with another shape. One length may be -1."""
        sizes, size = shape_of(shape[0] if len(shape) == 1 else shape, -1), self.size
        if sizes.count(-1) == 1 and (known := -math.prod(sizes)):
            sizes = tuple([size // known if n == -1 else n for n in sizes])
        if -1 in sizes or math.prod(sizes) != size:
            raise ArgumentError(f"{self._record.describe()} cannot have the shape {shape}")
        return view_of(self, 0, sizes, self._record.element)

    @overload
    def view(self, dtype: type[U] | np.dtype[U]) -> Buffer[U]: ...
    @overload
    def view(self, dtype: DTypeLike | type | TorchDType) -> Buffer[Any]: ...
    def view(self, dtype: Any) -> Buffer[Any]:
        """A view of the same bytes as another dtype. The last axis changes, as in NumPy."""
        record = self._record
        element = record.state.elements.get(dtype)
        size, shape = element.whole_size, self.shape
        if size != self.dtype.itemsize:
            row = shape[-1] * self.dtype.itemsize if shape else 1
            if not shape or not size or row % size:
                raise ArgumentError(
                    f"the last axis of {record.describe()} is not a whole number of {element.dtype}"
                )
            shape = (*shape[:-1], row // size)
        if record.address % element.dtype.alignment:
            raise ArgumentError(
                f"{record.describe()} does not start where {element.dtype} is aligned"
            )
        return view_of(self, 0, shape + element.inner, element)

    @contextlib.contextmanager
    def native(self, *, stream: AnyStream = None) -> Iterator[Any]:
        """Lend a `pyopencl.Buffer` or a `CUdeviceptr`, for work that is queued on `stream`."""
        with lend(self._record, stream) as raw:
            yield raw

    def __dlpack_device__(self) -> tuple[int, int]:
        return exports.require_exportable(self._record)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Every stream of the context is ordered after our work, so `stream` does not matter."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise exports.NotExportable("a buffer is exported in place; download() gives a copy")
        return exports.dlpack(self._record, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        exports.require_exportable(self._record)
        if not self._exported:
            exports.hold(self._record, self)  # Consumers keep this object, and give no other sign.
            self._exported = True
        return exports.cuda_array_interface(self._record)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise ArgumentError(f"{self._record.describe()} is on the device; use .download()")

    def __iter__(self) -> NoReturn:
        self.__array__()


@contextlib.contextmanager
def lend(region: Region, stream: AnyStream) -> Iterator[Any]:
    state = region.state
    if state.recording() is not None:
        state.refuse_while_recording("native()")
    progress = progress_of(state, stream, None)
    # Without a stream, raw CUDA calls will most likely use the context's default one.
    others = state.backend.consumers if stream is None else None
    if state.capturing(progress) is not None:
        others = None
    out = Operation([ActionStep(others.after)] if others else [], [], [region])
    is_captured = state.run(progress, out, None)
    with contextlib.ExitStack() as lending:
        with state.lock:
            region.require_live()
            raw = lending.enter_context(state.backend.lend(region.span()))
        try:
            yield raw
        finally:
            back = Operation([ActionStep(others.before)] if others else [], [], [region])
            with state.lock:
                is_open = progress.is_listed or progress.queue.is_guest
                if is_open and not (is_captured or state.closed or state.backend.lost):
                    state.enqueue(progress, back)


def _part_of(buffer: Buffer[Any], index: Any) -> Buffer[Any]:
    region = buffer._record
    offset, shape = select(index, region.shape, region)
    return view_of(buffer, offset * region.element.itemsize, shape, region.element)


def view_of(
    base: SessionResource, offset: int, shape: tuple[int, ...], element: ElementType
) -> Buffer[Any]:
    region: Any = base._record
    region.state.tidy()
    record = new_view(region, offset, element, shape)
    attach(record, region)
    view: Buffer[Any] = new_handle(Buffer, record, True)
    # `x = x[1:]` in a loop must build no long chain. A view that goes hands its own views up.
    view._parent = base if region.depth <= _MAX_KEPT_VIEWS else base._parent
    return view
