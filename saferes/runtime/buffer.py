"""Typed device memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import TypeVar

from saferes.backends.protocol import Copy, Span
from saferes.errors import ArgumentError
from saferes.lifetime.record import attach
from saferes.lifetime.release import release
from saferes.runtime import export, hostdata, indexing, transfer
from saferes.runtime.context import FULLY_ALIGNED, Spec
from saferes.runtime.device_ops import fill_steps, overlap
from saferes.runtime.event import Event, new_event, points_of
from saferes.runtime.fast_memory import return_block
from saferes.runtime.lane import Lane
from saferes.runtime.member import Member
from saferes.runtime.pinned import HostBuffer, Shaped
from saferes.runtime.recording import Operation
from saferes.runtime.region import Allocation, Region, View, allocate, enable_fast_path
from saferes.runtime.stream import Stream, lane_of
from saferes.structs import DeviceArray

T = TypeVar("T", bound=np.generic, default=Any)
U = TypeVar("U", bound=np.generic)
After = Iterable[Event] | Event | None

_MAX_VIEW_DEPTH = 32


class Buffer(Shaped, DeviceArray[T]):
    """An array on the device, in C order and native byte order."""

    _exported = False

    @property
    def dtype(self) -> np.dtype[T]:
        return self._record.spec.dtype

    @property
    def _address(self) -> int:
        return self._record.address

    @overload
    def upload(
        self,
        host: ArrayLike | HostBuffer[T],
        *,
        stream: Stream | None = None,
        after: After = None,
        wait: Literal[True] = True,
    ) -> None: ...
    @overload
    def upload(
        self,
        host: HostBuffer[T],
        *,
        stream: Stream | None = None,
        after: After = None,
        wait: Literal[False],
    ) -> Event: ...
    def upload(
        self, host: Any, *, stream: Stream | None = None, after: After = None, wait: bool = True
    ) -> Event | None:
        """Copy `host` in. It may change once this returns, or once the event is done."""
        record, context = self._writable(), self._record.tree
        context.refuse_while_recording("an upload")
        lane, points = lane_of(context, stream), points_of(context, after)
        if isinstance(host, HostBuffer) or not wait:
            return self._copy_pinned(host, True, lane, points, wait)
        if type(host) is not np.ndarray:
            host = hostdata.listed(host)
        array = hostdata.as_array(host, self.dtype if hostdata.is_untyped(host) else None)
        hostdata.require_match("the host data", array.shape, array.dtype, self, record.describe())
        transfer.write(context, lane, record.span, hostdata.raw_bytes(array), [record], points)
        return None

    @overload
    def download(
        self,
        out: NDArray[T] | HostBuffer[T] | None = None,
        *,
        stream: Stream | None = None,
        after: After = None,
        wait: Literal[True] = True,
    ) -> NDArray[T]: ...
    @overload
    def download(
        self,
        out: HostBuffer[T],
        *,
        stream: Stream | None = None,
        after: After = None,
        wait: Literal[False],
    ) -> Event: ...
    def download(
        self,
        out: Any = None,
        *,
        stream: Stream | None = None,
        after: After = None,
        wait: bool = True,
    ) -> Any:
        """The finished data, in `out` or in a new array. With `wait=False`, an event for it."""
        record, context = self._record, self._record.tree
        record.require_live()
        context.refuse_while_recording("a download")
        lane, points = lane_of(context, stream), points_of(context, after)
        if isinstance(out, HostBuffer) or not wait:
            return self._copy_pinned(out, False, lane, points, wait) or out.array
        if out is not None:
            if not isinstance(out, np.ndarray) or not out.flags.writeable:
                raise ArgumentError("out= must be a writable NumPy array, or a pinned buffer")
            hostdata.require_match("out=", out.shape, out.dtype, self, record.describe())
        direct = out is not None and out.flags.c_contiguous and out.dtype == self.dtype
        array = np.asarray(out) if direct else np.empty(self.shape, self.dtype)
        transfer.read(context, lane, record.span, hostdata.raw_bytes(array), [record], points)
        if out is not None and not direct:
            out[...] = array.reshape(out.shape)
        return array if out is None else out

    def _copy_pinned(
        self, host: object, upwards: bool, lane: Lane, points: transfer.After, wait: bool
    ) -> Event | None:
        record, context = self._record, self._record.tree
        if not isinstance(host, HostBuffer):
            raise ArgumentError(
                f"wait=False needs a buffer from s.pinned(), not {type(host).__name__}"
            )
        host._require_in(context)
        pinned = host._record
        hostdata.require_match(pinned.describe(), host.shape, host.dtype, self, record.describe())
        copy = transfer.write_from if upwards else transfer.read_into

        def action(queue: Any) -> None:
            unfinished = {other: t for other, t in pinned.copies.items() if t > other.finished}
            pinned.copies = {**unfinished, lane: lane.tick}
            if self.nbytes:
                copy(record.span, pinned.address, queue)

        source, target = (pinned, record) if upwards else (record, pinned)
        tick = context.submit(lane, action, [source], [target], points)
        if not wait:
            return new_event(context, lane, tick, context.root, None)
        context.wait(lane, tick)
        return None

    def copy_from(
        self, buffer: Buffer[T], *, stream: Stream | None = None, after: After = None
    ) -> None:
        """Copy on the device. The two may overlap."""
        record, context = self._writable(), self._record.tree
        if not isinstance(buffer, Buffer):
            raise ArgumentError(
                f"copy_from() takes a Buffer, not {type(buffer).__name__}; upload() takes host data"
            )
        buffer._require_in(context)
        source = buffer._record
        hostdata.require_match(
            source.describe(), buffer.shape, buffer.dtype, self, record.describe()
        )
        lane, points = lane_of(context, stream), points_of(context, after)
        operation = Operation([Copy(record.span, source.span)], [source], [record])
        if not self.nbytes:
            operation.steps.clear()
        elif overlap(record.span, source.span):
            spare = Allocation()
            spare.kind = ""
            allocate(spare, context.device_memory, record.spec, context.root, None)
            _keeper = Member(spare, drops=True)  # It goes with this call, or with a graph.
            operation.steps = [Copy(spare.span, source.span), Copy(record.span, spare.span)]
            operation.writes = [record, spare]
        context.run(operation, lane, points)

    def fill(self, value: Any, *, stream: Stream | None = None, after: After = None) -> None:
        """Set every element to `value`, or every row to a `value` of the rows' shape."""
        context = self._writable().tree
        element = hostdata.fill_pattern(value, self.dtype, self.shape)
        self._fill(element, lane_of(context, stream), points_of(context, after))

    def _fill(self, element: bytes, lane: Lane, points: transfer.After) -> None:
        record, context = self._record, self._record.tree
        steps = fill_steps(record.span, element, context.backend.max_pattern)
        context.run(Operation(steps, writes=[record]), lane, points)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        record = self._record
        if error is not None or type(record) is not Allocation or not return_block(record):
            release(record, error)

    def release(self) -> None:
        record = self._record
        if type(record) is not Allocation or not return_block(record):
            release(record)

    def _writable(self) -> Region:
        record = self._record
        record.require_live()
        if record.read_only:
            raise ArgumentError(f"{record.describe()} wraps read-only memory")
        return record

    def __getitem__(self, index: slice | int | tuple[slice | int, ...]) -> Buffer[T]:
        """A view of a contiguous part: `b[2:6]`, `b[3]`, `b[3, 2:6]`."""
        offset, shape = indexing.select(index, self.shape, self._record.describe())
        return view_of(self, offset * self.dtype.itemsize, shape, self.dtype)

    if not TYPE_CHECKING:

        def __setitem__(self, index, value):
            raise ArgumentError(
                f"{self._record.describe()} takes no assignment; "
                "call upload(), fill() or copy_from() on buffer[index]"
            )

    def reshape(self, *shape: Any) -> Buffer[T]:
        """A view with another shape. One length may be -1."""
        sizes = hostdata.shape_of(shape[0] if len(shape) == 1 else shape, allow_unknown=True)
        known = math.prod(n for n in sizes if n != -1)
        if sizes.count(-1) == 1 and known:
            sizes = tuple(self.size // known if n == -1 else n for n in sizes)
        if -1 in sizes or math.prod(sizes) != self.size:
            raise ArgumentError(f"{self._record.describe()} cannot have the shape {shape}")
        return view_of(self, 0, sizes, self.dtype)

    @overload
    def view(self, dtype: type[U] | np.dtype[U]) -> Buffer[U]: ...
    @overload
    def view(self, dtype: DTypeLike | type) -> Buffer[Any]: ...
    def view(self, dtype: Any) -> Buffer[Any]:
        """A view of the same bytes as another dtype. The last axis changes, as in NumPy."""
        record = self._record
        element, inner = hostdata.element_type(dtype, record.tree.target)
        size, shape = element.itemsize * math.prod(inner), self.shape
        if size != self.dtype.itemsize:
            row = shape[-1] * self.dtype.itemsize if shape else 1
            if not shape or row % size:
                raise ArgumentError(
                    f"the last axis of {record.describe()} is not a whole number of {element}"
                )
            shape = (*shape[:-1], row // size)
        if record.address % element.alignment:
            raise ArgumentError(f"{record.describe()} does not start where {element} is aligned")
        return view_of(self, 0, shape + inner, element)

    @contextlib.contextmanager
    def native(self, *, stream: Stream | None = None) -> Iterator[Any]:
        """Lend a `pyopencl.Buffer` or a `CUdeviceptr`, for work that is queued on `stream`."""
        with lend(self._record, stream) as raw:
            yield raw

    def __dlpack_device__(self) -> tuple[int, int]:
        return export.require_exportable(self._record)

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
            raise export.NotExportable("a buffer is exported in place; download() gives a copy")
        return export.dlpack(self._record, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        export.require_exportable(self._record)
        if not self._exported:
            export.hold(self._record, self)  # Consumers keep this object, and give no other sign.
            self._exported = True
        return export.cuda_array_interface(self._record)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise ArgumentError(f"{self._record.describe()} is on the device; use .download()")

    def __iter__(self) -> NoReturn:
        self.__array__()


@contextlib.contextmanager
def lend(record: Region, stream: Stream | None) -> Iterator[Any]:
    context = record.tree
    context.refuse_while_recording("native()")
    lane = lane_of(context, stream)
    # Without a stream, raw CUDA calls will most likely use the context's default one.
    others = context.backend.consumers if stream is None else None
    context.submit(lane, others.after if others else None, writes=[record])
    with contextlib.ExitStack() as loan:
        with context.lock:
            record.require_live()
            raw = loan.enter_context(context.backend.lend(record.span))
        try:
            yield raw
        finally:
            with context.lock:
                if lane in context.lanes and not context.closed and not context.backend.lost:
                    context.enqueue(lane, others.before if others else None, writes=[record])


def view_of(base: Member, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer[Any]:
    parent: Any = base
    region: Region = parent._record
    context = region.tree
    context.tidy()
    region.require_live()
    address = region.address + offset
    spec = Spec(context, shape, dtype, math.gcd(address, FULLY_ALIGNED))
    if region.depth > _MAX_VIEW_DEPTH:  # So that `x = x[1:]` in a loop builds no long chain.
        parent = parent._parent
    record = View(parent._record, Span(region.memory, address, spec.nbytes), spec)
    attach(record, parent._record)
    view: Buffer[Any] = Buffer(record, drops=True)
    view._parent = parent
    enable_fast_path(record, spec.token)
    return view
