"""Arguments that are memory."""

from __future__ import annotations

import math
from typing import Any

from saferes.backends.foreign import ForeignArray
from saferes.backends.steps import NOWHERE, Span
from saferes.errors import ArgumentError
from saferes.runtime.host.numbers import Misfit
from saferes.runtime.launch.arguments import Argument
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.launch.fits import ParameterRules, advice_for_a_pointer
from saferes.runtime.launch.local import Local
from saferes.runtime.launch.sizes import SizeRules
from saferes.runtime.launch.staging import LentArray
from saferes.runtime.launch.strided import Strided
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.holding import HeldArray
from saferes.runtime.resources.base import record_of, require_in
from saferes.runtime.resources.buffer import Buffer
from saferes.runtime.resources.device_struct import DeviceStruct


class PointerArgument(Argument):
    _takes_rows: bool  # It is known that the shape of an array matters, as for vectors.

    def __init__(self, state: SessionState, rules: ParameterRules, sizes: SizeRules) -> None:
        super().__init__(state, rules, sizes)
        self._writes = not rules.parameter.read_only
        self._alignment = rules.alignment()

    def bind(self, value: Any, call: KernelCall) -> None:
        if value is None:
            call.launch.set_place(self.index, NOWHERE, 0, 0)
            return
        if isinstance(value, Buffer):
            self._bind_buffer(record_of(value), False, call)
        elif isinstance(value, DeviceStruct):
            region = self._use_struct(value, call)
            value._pristine_root = None
            call.use(region, self._writes or value._image.has_pointers)
            call.launch.set_place(self.index, region.memory, region.address, region.span_bytes)
        else:
            self._bind_foreign(value, call)

    def _bind_buffer(self, region: Region, takes_strides: bool, call: KernelCall) -> None:
        require_in(region, self.state)
        width, nbytes = self._require_dtype(region.element.dtype), region.span_bytes
        self._require_fit(width, region.shape, region.address, region.read_only)
        if region.strides is not None:
            nbytes = _bytes_ahead(region, takes_strides)
        home = region.home
        if home is not None and not call.is_placed and region.root().peer is home.queue:
            call.stream, call.is_placed = home, True  # It was wrapped with that stream.
        call.use(region, self._writes)
        call.launch.set_place(self.index, region.memory, region.address, nbytes)

    def _require_fit(self, width: int, shape: Any, address: int, read_only: bool) -> None:
        if width < 0:  # It is `ONE_RECORD`.
            if (count := math.prod(shape)) > 1:
                raise self.rules.several_records(count)
        elif width and shape[-1:] != (width,):
            raise self.rules.other_rows(shape, width)
        if address & (self._alignment - 1):
            raise Misfit(f"the view does not start at a multiple of {self._alignment} bytes")
        if read_only and self._writes:
            raise Misfit("that memory is read-only, so declare the parameter const")

    def _bind_foreign(self, given: Any, call: KernelCall) -> None:
        is_strided = type(given) is Strided
        value = given.array if is_strided else given
        if is_strided and isinstance(value, Buffer):
            self._bind_buffer(record_of(value), True, call)
            return
        array = call.array
        array.wants_shape = self._takes_rows
        try:
            if not self.state.libraries.read(value, array):
                raise Misfit(advice_for_a_pointer(value))
            if array.needs_queue and not call.is_placed:
                call.postponed = [*(call.postponed or ()), (self, given)]
                return
            if array.needs_queue:
                self.state.read_in_order(value, array, call.stream)
        except ArgumentError as error:
            raise Misfit(str(error)) from None
        width = self._require_dtype(array.dtype)
        if width and array.shape is None:
            self._takes_rows = True
            self._bind_foreign(given, call)
            return
        address = array.address if array.nbytes else 0
        self._require_fit(width, array.shape, 0 if array.needs_copy else address, array.read_only)
        if not array.is_contiguous and not is_strided:
            raise Misfit(
                "it is not contiguous in C order; pass one that is, such as tensor.contiguous(), "
                "or pass gpu.strided(array) to a kernel that takes its strides"
            )
        call.launch.set_place(self.index, array.memory, address, array.nbytes)
        self._follow(value, array, call)
        array.clear()

    def _follow(self, value: Any, array: ForeignArray, call: KernelCall) -> None:
        """Order the launch with the array's library, and hold the array if that is not enough."""
        state = self.state
        if array.library is not None:
            call.follow_library(state, array.library)
        elif array.queue is not None and not (call.is_placed and array.peer is not None):
            call.follow_queue(state, array.queue)
        if array.peer is not None:
            call.add_peer(array.peer)
        if array.keeper is not None:
            held = HeldArray(array.keeper, NOWHERE, array.address, array.nbytes)
            call.arrays = [*(call.arrays or ()), held]
        if array.origin is not None:
            span = Span(array.memory, array.address, array.nbytes)
            lent = LentArray(self.index, *array.origin, span, self._writes, array.needs_copy)
            call.lent = [*(call.lent or ()), lent]
        if state.recordings and (recording := state.recording()) is not None:
            what = f"the {type(value).__name__} given to kernel {call.launch.name!r}"
            recording.take_array(what, value, array)


def _bytes_ahead(region: Region, takes_strides: bool) -> int:
    """Of a strided view, from its first element on."""
    if not takes_strides:
        raise Misfit(
            "it is not contiguous; pass view.copy(), or pass gpu.strided(view) to a kernel that "
            "takes its strides"
        )
    extent = region.extent()
    if extent.address != region.address and not region.memory.address:
        raise Misfit("a buffer object cannot be read backwards; pass view.copy()")
    return extent.address + extent.nbytes - region.address


class LocalArgument(Argument):
    def bind(self, value: Any, call: KernelCall) -> None:
        if not isinstance(value, Local):
            raise Misfit("it takes gpu.local(count, dtype)")
        element = self.state.elements.get(value.dtype)
        try:
            self._require_dtype(element.dtype)
        except Misfit as misfit:
            raise self.rules.other_local(misfit) from None
        nbytes = value.count * element.whole_size
        self.sizes.require_room(nbytes)
        call.launch.set_local(self.index, nbytes)
        self.sizes.require_room(call.launch.local_bytes)
