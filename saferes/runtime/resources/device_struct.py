"""Structs on the device, with all that they point to."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Generic, NoReturn

import numpy as np
from typing_extensions import TypeVar

from saferes.backends.steps import Span
from saferes.errors import ArgumentError, UnsupportedError
from saferes.runtime.memory import transfer
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.resources.base import SessionResource, require_in
from saferes.runtime.resources.buffer import Buffer, lend, view_of
from saferes.runtime.resources.event import After, points_of
from saferes.runtime.resources.stream import AnyStream, progress_of
from saferes.structs import Packed, StructImage
from saferes.structs.block import Bytes

S = TypeVar("S", covariant=True, default=Any)

_MAX_BY_VALUE = 32 << 10


class DeviceStruct(SessionResource, Generic[S]):
    """A struct, or a list of them, and everything it reaches, in one block of device memory."""

    _record: Region
    _image: StructImage
    _reach: list[Region]  # The Buffers that it points to.
    _pristine_root: bytes | None = None  # Until something may have written to the root.

    @property
    def nbytes(self) -> int:
        return self._record.span_bytes

    def __len__(self) -> int:
        if self._image.count is None:
            raise ArgumentError(f"{self._record.describe()} is no list, so it has no len()")
        return self._image.count

    def __bool__(self) -> bool:
        return True

    def download(self, *, stream: AnyStream = None, after: After = None) -> S:
        """New host objects, with the sharing and the cycles that the device has now."""
        record = self._record
        data = self._read(record.span(), progress_of(record.state, stream, record.home), after)
        value: S = self._image.unpack(data, record.address)
        return value

    def buffer(self, path: str) -> Buffer[Any]:
        """A view of one array or scalar, such as `"finer.cells"` or `"rows[3]"`."""
        record, state = self._record, self._record.state
        record.require_live()
        state.refuse_reentry()

        def read(offset: int, nbytes: int) -> Bytes:
            return self._read(
                record.span().part(offset, nbytes), progress_of(state, None, record.home)
            )

        offset, shape, dtype = self._image.locate(path, read, record.address)
        if offset < self._image.struct.size:
            self._pristine_root = None
        return view_of(self, offset, tuple(shape), state.elements.get(dtype))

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


def reached_by(state: SessionState, packed: Packed) -> list[Region]:
    reach = []
    for buffer in packed.buffers:
        assert isinstance(buffer, Buffer)
        require_in(buffer._record, state)
        if buffer.nbytes and not buffer._record.memory.address:
            raise UnsupportedError(
                f"{buffer._record.describe()} wraps an OpenCL buffer object, which has no address "
                "for a struct to point to; copy_from() it into a buffer of this session"
            )
        reach.append(buffer._record)
    return reach


def write_struct(
    struct: DeviceStruct[Any], packed: Packed, stream: Progress, after: Points
) -> None:
    record, image = struct._record, packed.image
    for offset, data in packed.pieces(record.address):
        if not offset and not image.root_is_pointed_to and image.struct.size <= _MAX_BY_VALUE:
            struct._pristine_root = packed.root_bytes
        span = record.span().part(offset, data.nbytes)
        transfer.write(record.state, stream, span, data, [record], after)
