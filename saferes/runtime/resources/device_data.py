"""What buffers and images have in common."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import TypeVar

from saferes.errors import ArgumentError
from saferes.lifetime.record import attach
from saferes.lifetime.release import abandon
from saferes.runtime.host.elements import ElementType
from saferes.runtime.host.strides import Strides, unless_dense
from saferes.runtime.memory.allocation import scope_of
from saferes.runtime.memory.region import Region, new_view
from saferes.runtime.ordering.operation import ActionStep, Operation
from saferes.runtime.resources import copies
from saferes.runtime.resources.base import SessionResource, new_handle
from saferes.runtime.resources.event import After, Event
from saferes.runtime.resources.pinned import HostBuffer, Shaped
from saferes.runtime.resources.stream import AnyStream, progress_of

T = TypeVar("T", bound=np.generic, default=Any)

_MAX_KEPT_VIEWS = 32


class DeviceData(Shaped, Generic[T]):
    @property
    def dtype(self) -> np.dtype[T]:
        return self._record.element.dtype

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
        self, buffer: DeviceData[T], *, stream: AnyStream = None, after: After = None
    ) -> None:
        """Copy from a buffer or an image, of any session. The two may overlap."""
        if not isinstance(buffer, DeviceData):
            raise ArgumentError(
                f"copy_from() takes a Buffer or an Image, not {type(buffer).__name__}; "
                "upload() takes host data, and s.wrap() makes a Buffer of another library's array"
            )
        copies.copy(self._record, buffer._record, stream, after)

    def fill(self, value: Any, *, stream: AnyStream = None, after: After = None) -> None:
        """Set every element to `value`, or every row to a `value` of the rows' shape."""
        copies.fill(self._record, value, stream, after)

    def _copy_as(self, cls: Any, image: Any, stream: AnyStream, after: After, name: Any) -> Any:
        record = self._record
        record.require_live()
        scope = scope_of(record)
        region = scope.new_region()
        region.set_up(
            scope.state, "buffer" if image is None else "image", record.element, record.shape
        )
        region.image = image
        scope.provide(
            region, name, progress_of(scope.state, stream, record.home), stream is not None
        )
        try:
            twin = new_handle(cls, region, not scope.keeps_dropped)
            copies.copy(region, record, stream, after)
        except BaseException as error:
            abandon(region, error)
            raise
        return twin

    @contextlib.contextmanager
    def native(self, *, stream: AnyStream = None) -> Iterator[Any]:
        """Lend the driver's object or address, for work that is queued on `stream`."""
        with lend(self._record, stream) as raw:
            yield raw

    if not TYPE_CHECKING:

        def __setitem__(self, index, value):
            raise ArgumentError(
                f"{self._record.describe()} takes no assignment; "
                "call upload(), fill() or copy_from() on the part that the index gives"
            )

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise ArgumentError(f"{self._record.describe()} is on the device; use .download()")

    def __iter__(self) -> NoReturn:
        self.__array__()


@contextlib.contextmanager
def lend(region: Region, stream: AnyStream) -> Iterator[Any]:
    state = region.state
    if state.recording() is not None:
        state.refuse_while_recording("native()")
    if region.strides is not None:
        raise region.not_contiguous("native()")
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
            raw = lending.enter_context(_raw(region))
        try:
            yield raw
        finally:
            back = Operation([ActionStep(others.before)] if others else [], [], [region])
            with state.lock:
                is_open = progress.is_listed or progress.queue.is_guest
                if is_open and not (is_captured or state.closed or state.backend.lost):
                    state.enqueue(progress, back)


def _raw(region: Region) -> Any:
    memory: Any = region.memory
    return region.state.backend.lend(region.span()) if region.image is None else memory.lend()


def view_of(
    cls: Any,
    base: SessionResource,
    offset: int,
    element: ElementType,
    shape: tuple[int, ...],
    strides: Strides | None,
) -> Any:
    region: Any = base._record
    region.state.tidy()
    if strides is not None:
        strides = unless_dense(shape, strides, element.itemsize)
    record = new_view(region, offset, element, shape, strides)
    attach(record, region)
    view = new_handle(cls, record, True)
    # `x = x[1:]` in a loop must build no long chain. A view that goes hands its own views up.
    view._parent = base if region.depth <= _MAX_KEPT_VIEWS else base._parent
    return view
