"""Copies and fills on the device, as steps, between buffers, strided views and images."""

from __future__ import annotations

from typing import cast

from saferes.backends.images import ImageCopy, ImageSpan
from saferes.backends.steps import Copy
from saferes.backends.touches import Range, overlap
from saferes.errors import OutOfMemoryError
from saferes.runtime.host.strides import Strides, dense_strides
from saferes.runtime.memory.allocation import Allocation
from saferes.runtime.memory.fills import fill_steps
from saferes.runtime.memory.region import Region, new_view
from saferes.runtime.memory.state import SessionState
from saferes.runtime.memory.strided_copy import add_strided_copy
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Progress
from saferes.runtime.resources.base import SessionResource, new_handle

_FILLED_BAND = 4 << 20


def new_spare(state: SessionState, nbytes: int, stream: Progress) -> tuple[Region, object]:
    """Scratch memory, and what keeps it: the caller for its call, and a graph for longer."""
    spare = Allocation.__new__(Allocation)
    spare.set_up(state, "", state.elements.bytes, (nbytes,))
    try:
        spare.allocate(state.device_memory, state.root, None, stream)
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"this call needs scratch memory, and there is {error}") from None
    return spare, new_handle(SessionResource, spare, True)


class Moves(Operation):
    """An operation that is put together for `stream`. It keeps the scratch memory that it needs."""

    stream: Progress
    _keeper: object

    def spare_like(self, region: Region) -> Region:
        """A contiguous buffer with room for it."""
        spare = self._spare(region.state, region.span_bytes)
        spare.element, spare.shape = region.element, region.shape
        return spare

    def _spare(self, state: SessionState, nbytes: int) -> Region:
        # A graph's operations run one after another, and none needs two, so they share one.
        recording = state.recording()
        made = None if recording is None else recording.scratch
        if made is None or made[0].span_bytes < nbytes:
            made = new_spare(state, nbytes, self.stream)
        if recording is not None:
            recording.scratch = made
        self._keeper = (made, self._keeper)
        self.writes.append(made[0])
        return new_view(made[0], 0, state.elements.bytes, (nbytes,))

    def copy(self, target: Region, source: Region) -> None:
        """They hold the same, as `require_match` has it, and may overlap."""
        if not target.span_bytes:
            return
        if _needs_spare(target, source):
            spare = self.spare_like(target)
            self._copy_at_once(spare, source)
            source = spare
        self._copy_at_once(target, source)

    def _copy_at_once(self, target: Region, source: Region) -> None:
        if target.image is not None or source.image is not None:
            self.steps.append(ImageCopy(target.span(), source.span()))
        elif target.strides is None and source.strides is None:
            self.steps.append(Copy(target.span(), source.span()))
        else:
            shape, to, origin = _on_common_axes(target, source)
            add_strided_copy(self, shape, target, to, source, origin)

    def fill(self, target: Region, element: bytes) -> None:
        """`element` may be a whole row, along the last axes."""
        state = target.state
        if not target.span_bytes:
            return
        if target.image is not None:  # CUDA cannot fill one, and OpenCL would convert the value.
            box, done = target.span(), 0
            spare = self._spare(state, box.chunk(0, _FILLED_BAND).nbytes)
            self.fill(spare, element)
            while done < box.nbytes:
                band = box.chunk(done, _FILLED_BAND)
                self.steps.append(ImageCopy(band, spare.span()))
                done += band.nbytes
        elif target.strides is None:
            self.steps += fill_steps(target.span(), element, state.max_pattern)
        elif not state.backend.device.has_compiler:  # Whole runs make far fewer copies.
            spare = self.spare_like(target)
            self.fill(spare, element)
            self._copy_at_once(target, spare)
        else:
            spare = self._spare(state, len(element))
            self.fill(spare, element)
            repeats = _repeating(target, len(element))
            add_strided_copy(self, target.shape, target, target.strides, spare, repeats)


def new_moves(stream: Progress, source: Region | None, target: Region | None) -> Moves:
    moves = Moves.__new__(Moves)
    moves.stream, moves.steps = stream, []
    moves.reads = [] if source is None else [source]
    moves.writes = [] if target is None else [target]
    return moves


def _needs_spare(target: Region, source: Region) -> bool:
    if target.image is None and source.image is None:
        return _overlap(target, source)
    if target.image is not None and source.image is not None:
        return target.memory is source.memory or not _are_alike(target, source)
    image, buffer = target.image or source.image, source if source.image is None else target
    assert image is not None
    offset = buffer.address - buffer.memory.address
    return buffer.strides is not None or (offset | buffer.address) % image.pixel.nbytes != 0


def _are_alike(first: Region, second: Region) -> bool:
    one, other = cast(ImageSpan, first.span()), cast(ImageSpan, second.span())
    return one.sizes == other.sizes and one.memory.format.pixel == other.memory.format.pixel


def _overlap(target: Region, source: Region) -> bool:
    """Wrapping can give one range two `Memory` objects, but no other address or buffer object."""
    if target.memory is source.memory or (target.memory.address and source.memory.address):
        return overlap(_addresses(target), _addresses(source))
    here, there = range_in_object(target), range_in_object(source)
    return here is not None and there is not None and overlap(here, there)


def _addresses(region: Region) -> Range:
    extent = region.extent()
    return 0, extent.address, extent.address + extent.nbytes


def range_in_object(region: Region) -> Range | None:
    """Where its extent lies in a buffer object, if it has one."""
    extent = region.extent()
    origin = region.state.libraries.origin_of(extent)
    return None if origin is None else (*origin, origin[1] + extent.nbytes)


def _on_common_axes(target: Region, source: Region) -> tuple[tuple[int, ...], Strides, Strides]:
    if target.shape == source.shape:
        return target.shape, target.byte_strides(), source.byte_strides()
    (to_shape, to), (from_shape, origin) = _squeezed(target), _squeezed(source)
    if len(to_shape) < len(from_shape):  # The flat side takes the other's shape.
        return from_shape, dense_strides(from_shape, to[0]), origin
    return to_shape, to, origin if from_shape == to_shape else dense_strides(to_shape, origin[0])


def _squeezed(region: Region) -> tuple[tuple[int, ...], Strides]:
    axes = [axis for axis in zip(region.shape, region.byte_strides(), strict=True) if axis[0] > 1]
    return tuple([length for length, _ in axes]), tuple([stride for _, stride in axes])


def _repeating(target: Region, nbytes: int) -> Strides:
    """The strides that read the same `nbytes` for each row."""
    strides = dense_strides(target.shape, target.element.itemsize)
    return tuple([stride if stride < nbytes else 0 for stride in strides])
