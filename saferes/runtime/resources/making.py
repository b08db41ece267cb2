"""New buffers, images and structs, in a scope or a frame."""

from __future__ import annotations

from typing import Any

import numpy as np

from saferes import structs
from saferes.backends.images import Pixel, is_normalized
from saferes.errors import ArgumentError
from saferes.lifetime.owner import whole_number
from saferes.lifetime.release import abandon
from saferes.runtime.host.arrays import as_array, element_bytes, listed
from saferes.runtime.host.elements import ElementType, shape_of, whole_numbers
from saferes.runtime.memory import transfer
from saferes.runtime.memory.allocation import Allocation, ScopeRecord
from saferes.runtime.memory.region import Region
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.resources.base import new_handle, require_in
from saferes.runtime.resources.buffer import Buffer
from saferes.runtime.resources.copies import copy_pinned, fill_with
from saferes.runtime.resources.device_data import DeviceData
from saferes.runtime.resources.device_struct import DeviceStruct, new_block, write_struct
from saferes.runtime.resources.event import After, points_of
from saferes.runtime.resources.image import Image
from saferes.runtime.resources.image_formats import checked_format
from saferes.runtime.resources.pinned import HostBuffer
from saferes.runtime.resources.reach import Loans, reached_by
from saferes.runtime.resources.stream import AnyStream, progress_of

ZERO_BYTES = object()  # A value for `full`.
_ndarray = np.ndarray
_SHAPES = (int, np.integer, tuple, list)


def _described(scope: ScopeRecord, element: ElementType, shape: tuple[int, ...]) -> Region:
    region = scope.new_region()
    region.set_up(scope.state, "buffer", element, shape)
    return region


def _shape_with(shape: Any, element: ElementType) -> tuple[int, ...]:
    return shape_of(shape) + element.inner if element.inner else shape_of(shape)


def empty(scope: ScopeRecord, shape: Any, dtype: Any, name: str | None) -> Buffer[Any]:
    element = scope.state.elements.get(dtype)
    region = _described(scope, element, _shape_with(shape, element))
    scope.provide(region, name, None, False)
    return new_handle(Buffer, region, not scope.keeps_dropped)


def full(
    scope: ScopeRecord,
    shape: Any,
    value: Any,
    dtype: Any,
    stream: AnyStream,
    after: After,
    name: str | None,
) -> Buffer[Any]:
    state = scope.state
    element = state.elements.get(dtype)
    region = _described(scope, element, _shape_with(shape, element))
    if value is ZERO_BYTES:
        pattern = bytes(element.itemsize)
    else:
        pattern = element_bytes(value, element, region.shape)
    progress, points = progress_of(state, stream, scope.home), points_of(state, after)
    scope.provide(region, name, progress, stream is not None)
    try:
        buffer: Buffer[Any] = new_handle(Buffer, region, not scope.keeps_dropped)
        fill_with(region, pattern, progress, points)
    except BaseException as error:
        abandon(region, error)
        raise
    return buffer


def upload(
    scope: ScopeRecord,
    value: Any,
    dtype: Any,
    lengths: structs.Lengths | None,
    stream: AnyStream,
    after: After,
    name: str | None,
) -> Any:
    state = scope.state
    scope.require_live()
    state.refuse_while_recording("an upload")
    progress, points = progress_of(state, stream, scope.home), points_of(state, after)
    if type(value) is not _ndarray or value.dtype.hasobject:
        value = listed(value)
        cls = structs.struct_type_for(value, dtype)
        if cls is not None:
            if dtype is not None and not structs.is_struct_type(dtype):
                raise ArgumentError(f"structs have their own layout, so drop dtype={dtype!r}")
            is_named = stream is not None
            return _upload_structs(scope, value, cls, lengths, progress, is_named, points, name)
    region, source = _read_source(scope, value, dtype, lengths)
    scope.provide(region, name, progress, stream is not None)
    return _holding(Buffer, region, source, not scope.keeps_dropped, progress, points)


def _holding(
    cls: Any, region: Region, source: Any, drops: bool, stream: Progress, after: Points
) -> Any:
    """The handle of a new region, with `source` on its way there."""
    try:
        made = new_handle(cls, region, drops)
        if type(source) is HostBuffer:
            copy_pinned(region, source, True, stream, after, True)
        elif source is not None:
            transfer.write(region.state, stream, region.span(), source, [region], after)
    except BaseException as error:
        abandon(region, error)
        raise
    return made


def image(
    scope: ScopeRecord,
    value: Any,
    dtype: Any,
    channels: Any,
    normalized: Any,
    stream: AnyStream,
    after: After,
    name: str | None,
) -> Any:
    state, source = scope.state, None
    scope.require_live()
    channels, normalized = whole_number("channels", channels), is_normalized(normalized)
    progress, points = progress_of(state, stream, scope.home), points_of(state, after)
    if isinstance(value, DeviceData):
        raise ArgumentError(
            f"{value._record.describe()} is on the device; make s.image(shape, dtype), "
            "and copy_from() it"
        )
    if isinstance(value, _SHAPES) and whole_numbers(value) is not None:
        element = state.elements.get(dtype)
        region = _described(scope, element, _shape_with(value, element))
    else:
        state.refuse_while_recording("an upload")
        region, source = _read_source(scope, listed(value), dtype, None)
    if channels == 1 and region.element.inner:  # Of a vector type.
        channels = region.element.inner[-1]
    pixel = Pixel(region.element.dtype, channels, normalized)
    region.kind, region.image = "image", checked_format(state, region.shape, pixel)
    scope.provide(region, name, progress, stream is not None)
    return _holding(Image, region, source, not scope.keeps_dropped, progress, points)


def _upload_structs(
    scope: ScopeRecord,
    value: Any,
    cls: type,
    lengths: structs.Lengths | None,
    stream: Progress,
    is_named: bool,
    after: Points,
    name: str | None,
) -> DeviceStruct[Any]:
    state, loans = scope.state, Loans(scope.state)
    packed = structs.pack(value, loans.setting(), lengths, item_type=cls)
    reach = reached_by(state, packed.image.block.lent.values())
    region = new_block(scope, packed.image, packed.nbytes, name, stream, is_named)
    try:
        made: DeviceStruct[Any] = new_handle(DeviceStruct, region, not scope.keeps_dropped)
        made._image, made._reach = packed.image, reach
        loans.end_with(region)
        write_struct(made, packed, stream, after)
    except BaseException as error:
        abandon(region, error)
        raise
    return made


def _read_source(
    scope: ScopeRecord, value: Any, dtype: Any, lengths: structs.Lengths | None
) -> tuple[Region, Any]:
    """The region that `value` needs, and its data: a pinned buffer or an array."""
    state = scope.state
    if lengths is not None:
        raise ArgumentError("lengths= is for ctypes structs; an array knows its own")
    if type(value) is HostBuffer and dtype is None and value._record.state is state:
        require_in(value._record, state)
        return _described(scope, value._record.element, value.shape), value
    if dtype is None:
        array = as_array(value)
        return _described(scope, state.elements.get(array.dtype), array.shape), array
    element = state.elements.get(dtype)
    if element.dtype.names and type(value) is not _ndarray:
        value = structs.as_records(value, dtype, state.target)
    array, inner = as_array(value, element.dtype), element.inner
    if inner and array.shape == (0,):
        array = array.reshape(0, *inner)
    if inner and array.shape[-len(inner) :] != inner:
        raise ArgumentError(f"the last axes of the data must be {inner}, not {array.shape}")
    return _described(scope, element, array.shape), array


def pinned(scope: ScopeRecord, shape: Any, dtype: Any, name: str | None) -> HostBuffer[Any]:
    state = scope.state
    element, region = state.elements.get(dtype), Allocation.__new__(Allocation)
    region.set_up(state, "pinned", element, _shape_with(shape, element))
    region.allocate(state.host_memory, scope, name, None)
    return new_handle(HostBuffer, region, True)
