"""Arguments that are memory."""

from __future__ import annotations

from typing import Any

from saferes.backends.steps import NOWHERE
from saferes.runtime.host.numbers import Misfit
from saferes.runtime.launch.arguments import Argument
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.launch.fits import ParameterRules, advice_for_a_pointer
from saferes.runtime.launch.local import Local
from saferes.runtime.launch.sizes import SizeRules
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources.base import record_of, require_in
from saferes.runtime.resources.buffer import Buffer
from saferes.runtime.resources.device_struct import DeviceStruct


class PointerArgument(Argument):
    def __init__(self, state: SessionState, rules: ParameterRules, sizes: SizeRules) -> None:
        super().__init__(state, rules, sizes)
        self._writes = not rules.parameter.read_only
        self._alignment = rules.alignment()

    def bind(self, value: Any, call: KernelCall) -> None:
        if value is None:
            call.launch.set_place(self.index, NOWHERE, 0, 0)
            return
        writes = self._writes
        if isinstance(value, Buffer):
            region = record_of(value)
            self._require_buffer(region)
        elif isinstance(value, DeviceStruct):
            region = self._use_struct(value, call)
            value._pristine_root = None
            writes = writes or value._image.has_pointers
        else:
            raise Misfit(advice_for_a_pointer(value))
        call.use(region, writes)
        call.launch.set_place(self.index, region.memory, region.address, region.span_bytes)

    def _require_buffer(self, region: Region) -> None:
        require_in(region, self.state)
        width = self._require_dtype(region.element.dtype)
        if width and region.shape[-1:] != (width,):
            is_flat = len(region.shape) < 2
            advice = f"use reshape(-1, {width})" if is_flat else "pad the rows, or reshape()"
            raise Misfit(f"its last axis must have {width} elements; {advice}")
        if region.address & (self._alignment - 1):
            raise Misfit(f"the view does not start at a multiple of {self._alignment} bytes")
        if region.read_only and self._writes:
            raise Misfit("that memory is read-only, so declare the parameter const")


class LocalArgument(Argument):
    def bind(self, value: Any, call: KernelCall) -> None:
        if not isinstance(value, Local):
            raise Misfit("it takes gpu.local(count, dtype)")
        element = self.state.elements.get(value.dtype)
        try:
            self._require_dtype(element.dtype)
        except Misfit as misfit:
            problem = str(misfit).partition(";")[0]  # Its advice is about buffers.
            raise Misfit(f"{problem}; give gpu.local() that type") from None
        nbytes = value.count * element.whole_size
        self.sizes.require_room(nbytes)
        call.launch.set_local(self.index, nbytes)
        self.sizes.require_room(call.launch.local_bytes)
