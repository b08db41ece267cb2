"""Structs on the device, with all that they point to."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, Generic, NoReturn, SupportsIndex, overload

import numpy as np
from typing_extensions import TypeVar

from saferes.backends.steps import Span
from saferes.errors import ArgumentError, UnsupportedError
from saferes.lifetime.record import attach
from saferes.runtime.host.indexing import refusal, select
from saferes.runtime.memory import guards, transfer
from saferes.runtime.memory.allocation import ScopeRecord
from saferes.runtime.memory.region import Region, new_view
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.resources.base import SessionResource, new_handle
from saferes.runtime.resources.buffer import Buffer
from saferes.runtime.resources.device_data import lend, view_of
from saferes.runtime.resources.event import After, points_of
from saferes.runtime.resources.stream import AnyStream, progress_of
from saferes.structs import Packed, StructImage
from saferes.structs.block import Bytes
from saferes.structs.ctype import Struct
from saferes.structs.kinds import UploadedStruct

S = TypeVar("S", covariant=True, default=Any)
E = TypeVar("E")

_MAX_BY_VALUE = 32 << 10


class DeviceStruct(SessionResource, UploadedStruct, Generic[S]):
    """A struct, or a list of them, and everything it reaches, in one block of device memory."""

    _record: Region
    _image: StructImage
    _reach: list[Region]  # The Buffers and other structs that it points to, however indirectly.
    _list: DeviceStruct[Any] | None = None  # The list that it is part of.
    _pristine_root: bytes | None = None  # Until something may have written to the root.

    @property
    def nbytes(self) -> int:
        return self._record.span_bytes

    @property
    def _address(self) -> int:
        return self._record.address

    @property
    def _contents(self) -> tuple[Struct, int | None]:
        return self._image.struct, self._image.count

    def __len__(self) -> int:
        if self._image.count is None:
            raise ArgumentError(f"{self._record.describe()} is no list, so it has no len()")
        return self._image.count

    def __bool__(self) -> bool:
        return True

    @overload
    def __getitem__(self: DeviceStruct[list[E]], index: SupportsIndex) -> DeviceStruct[E]: ...
    @overload
    def __getitem__(self: DeviceStruct[list[E]], index: slice) -> DeviceStruct[list[E]]: ...
    def __getitem__(self, index: Any) -> DeviceStruct[Any]:
        """One struct of a list, or a slice of them, in place."""
        record, image, whole = self._record, self._image, self._list or self
        record.require_live()
        if image.count is None:
            raise ArgumentError(f"{record.describe()} is no list, so it takes no index")
        first, shape, steps = select(index, (image.count,), (1,), record)
        if steps not in ((), (1,)):
            raise refusal(record, index, "a part of a list must be contiguous, with a step of 1")
        count, size = shape[0] if shape else None, image.struct.size
        start, nbytes = image.start + first * size, size * (1 if count is None else count)
        if image.has_pointers and not record.state.target.real_pointers:
            if start:
                raise UnsupportedError(
                    f"part of {record.describe()} cannot follow its pointers on an OpenCL device "
                    "without shared virtual memory; pass the whole list and an index"
                )
            nbytes = whole._record.span_bytes
        record.state.tidy()
        view = new_view(whole._record, start, record.element, (nbytes,))
        attach(view, whole._record)
        part: DeviceStruct[Any] = new_handle(DeviceStruct, view, True)
        part._image = dataclasses.replace(image, start=start, count=count)
        part._reach, part._list, view.label = self._reach, whole, part._image.label
        return part

    def __iter__(self) -> NoReturn:
        self.__array__()

    def download(self, *, stream: AnyStream = None, after: After = None) -> S:
        """New host objects, with the sharing and the cycles that the device has now."""
        whole = self._list or self
        with whole._steady():
            record = whole._record
            data = self._read(record.span(), progress_of(record.state, stream, record.home), after)
            value: S = self._image.unpack(data, record.address)
        return value

    def buffer(self, path: str) -> Buffer[Any]:
        """A view of data without pointers, such as `"finer.cells"` or `"rows[3]"`."""
        whole = self._list or self
        with whole._steady():
            return self._view(whole, path)

    def _steady(self) -> contextlib.AbstractContextManager[object]:
        """A block in which no other thread changes the layout."""
        return contextlib.nullcontext()

    def _view(self, whole: DeviceStruct[Any], path: str) -> Buffer[Any]:
        record, state = whole._record, self._record.state
        self._record.require_live()
        state.refuse_reentry()

        def read(offset: int, nbytes: int) -> Bytes:
            return self._read(
                record.span().part(offset, nbytes), progress_of(state, None, record.home)
            )

        offset, shape, dtype = self._image.locate(path, read, record.address)
        if offset < self._image.struct.size:
            self._pristine_root = None
        view: Buffer[Any] = view_of(
            Buffer, whole, offset, state.elements.get(dtype), tuple(shape), None
        )
        return view

    @contextlib.contextmanager
    def native(self, *, stream: AnyStream = None) -> Iterator[Any]:
        """Lend the block as a `pyopencl.Buffer` or a `CUdeviceptr`. The root is at its start."""
        self._pristine_root = None
        with lend(self._record, stream) as raw:
            yield raw

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise ArgumentError(f"{self._record.describe()} is on the device; use .download()")

    def _read(self, span: Span, stream: Progress, after: After = None) -> Bytes:
        record, state = self._record, self._record.state
        record.require_live()
        state.refuse_while_recording("a download")
        data = np.empty(span.nbytes, np.uint8)
        transfer.read(state, stream, span, data, [record], points_of(state, after))
        return data

    def _root_bytes(self, stream: Progress) -> bytes:
        if self._pristine_root is not None:
            return self._pristine_root
        return self._read(self._record.span().part(0, self._image.struct.size), stream).tobytes()


def new_block(
    scope: ScopeRecord,
    image: StructImage,
    nbytes: int,
    name: str | None,
    stream: Progress,
    is_named: bool,
) -> Region:
    region = scope.new_region()
    region.set_up(scope.state, "struct", scope.state.elements.bytes, (nbytes,))
    region.label = image.label
    scope.provide(region, name, stream, is_named)
    return region


def write_struct(
    struct: DeviceStruct[Any], packed: Packed, stream: Progress, after: Points
) -> None:
    record, image = struct._record, packed.image
    for offset, data in packed.pieces(record.address):
        if not offset and not image.root_is_pointed_to and image.struct.size <= _MAX_BY_VALUE:
            struct._pristine_root = packed.root_bytes
        span = record.span().part(offset, data.nbytes)
        transfer.write(record.state, stream, span, data, [record], after)
    guards.watch_arrays(record, image)
