"""Buffers over memory that someone else owns."""

from __future__ import annotations

from ctypes import c_void_p
from typing import Any

import numpy as np

from saferes.backends.foreign import ForeignArray
from saferes.backends.steps import NOWHERE, NULL, Memory
from saferes.errors import ArgumentError
from saferes.lifetime.record import Record, attach, depend
from saferes.lifetime.release import abandon
from saferes.runtime.host.elements import shape_of
from saferes.runtime.memory.allocation import ScopeRecord
from saferes.runtime.memory.region import Borrowed
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources.base import new_handle
from saferes.runtime.resources.buffer import Buffer
from saferes.runtime.resources.stream import AnyStream, Stream, progress_of

# While the host runs ahead of the device, larger ones would fill it.
_MAX_HELD_IF_ORDERED = 1 << 20


def wrap(
    state: SessionState, value: object, stream: AnyStream, owner: Record, name: str | None
) -> Buffer[Any]:
    state.tidy()
    owner.require_live()
    record = Borrowed.__new__(Borrowed)
    record.state, record.memory, record.producer = state, NOWHERE, value
    if stream is not None:
        record.home = progress_of(state, stream, None)
        record.producer = (value, stream)
    array = ForeignArray()
    try:
        _read(state, value, array, record)
        assert array.shape is not None
        _describe(record, array.dtype, array.shape, array.address)
        if array.nbytes:
            record.place(_memory_of(array), array.address)
        if not array.is_contiguous:
            raise ArgumentError(
                "it is not contiguous in C order; wrap the array that it is a view of, and index "
                "or transpose() the buffer, or pass a copy such as tensor.contiguous()"
            )
    except BaseException as error:
        record.memory = array.memory or NOWHERE
        record.dispose()
        if type(error) is ArgumentError:
            raise ArgumentError(
                f"wrap() cannot take this {type(value).__name__}: {error}"
            ) from None
        raise
    record.read_only, record.library = array.read_only, array.library
    if array.keeper is not None and array.keeper is not value:
        record.producer = (record.producer, array.keeper)
    _order(record, value, array)
    return _lend_out(record, stream, owner, name)


def _read(state: SessionState, value: object, array: ForeignArray, record: Borrowed) -> None:
    """It runs the other library's code, so no lock is held."""
    array.wants_shape = array.is_for_wrap = True
    if not state.libraries.read(value, array):
        raise ArgumentError("it is no array on the device; use upload() for host data")
    if array.needs_queue:  # The other streams follow this one, as they do any of the peer's.
        state.read_in_order(value, array, state.stream_or_default(record.home))


def _memory_of(array: ForeignArray) -> Memory:
    return Memory(array.address, array.nbytes) if array.memory is NOWHERE else array.memory


def _order(record: Borrowed, value: object, array: ForeignArray) -> None:
    """Where its library's next use of the memory follows our work, there is no need to hold it."""
    state, home, library = record.state, record.home, array.library
    if home is not None:
        record.peer = home.queue
    elif array.nbytes:
        record.peer = array.peer or state.backend.consumers
    if library is not None and array.nbytes > _MAX_HELD_IF_ORDERED:
        if home is None:
            record.goes_with_handle = state.backend.consumers_are_all
        elif library.current_queue() is home.queue:
            record.goes_with_handle = library.delay_reuse(value)


def wrap_pointer(
    owner: ScopeRecord, address: Any, shape: Any, dtype: Any, producer: object, name: str | None
) -> Buffer[Any]:
    state = owner.state
    element = state.elements.get(dtype)
    shape = shape_of(shape) + element.inner
    nbytes = element.bytes_in(shape)
    state.tidy()
    if isinstance(address, c_void_p):
        address = address.value or 0
    whole = hasattr(address, "__int__") and not isinstance(address, bool | float)
    whole = whole and not getattr(address, "ndim", 0)
    if not whole or not (0 if nbytes else -1) < int(address) < 1 << 64:
        raise ArgumentError(f"wrap_pointer() needs the address of device memory, not {address!r}")
    record = Borrowed.__new__(Borrowed)
    record.state, record.producer = state, producer
    with state.lock:
        owner.require_live()
        span = NULL
        if nbytes:
            span, record.peer = state.backend.wrap_pointer(int(address), nbytes)
    _describe(record, element.dtype, shape, span.address)
    record.place(span.memory, span.address)
    return _lend_out(record, None, owner, name)


def _describe(record: Borrowed, dtype: np.dtype[Any], shape: tuple[int, ...], address: int) -> None:
    if not dtype.isnative or dtype.hasobject or address % dtype.alignment:
        raise ArgumentError(f"borrowed {dtype} must be aligned, and in native byte order")
    record.set_up(record.state, "buffer", record.state.elements.get(dtype), shape)


def _lend_out(record: Borrowed, stream: AnyStream, owner: Record, name: str | None) -> Buffer[Any]:
    try:
        attach(record, owner, name)
        record.state.wrapped[record] = None
        recording = record.state.recording()
        if recording is not None and recording.lookout is not None and record.span_bytes:
            recording.lookout.watch(record.watched((), False))
        if isinstance(stream, Stream):
            depend(record, stream._record)
    except BaseException as error:
        abandon(record, error)
        record.dispose()
        raise
    buffer: Any = new_handle(Buffer, record, True)
    if record.goes_with_handle:
        buffer._producer, record.producer = record.producer, None
    return buffer  # type: ignore[no-any-return]
