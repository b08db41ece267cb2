"""The device memory that structs point to, outside their own blocks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from saferes.errors import UnsupportedError
from saferes.lifetime.ledger import records_below
from saferes.lifetime.record import depend
from saferes.runtime.memory import guards
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources import borrowing
from saferes.runtime.resources.base import new_handle, require_in
from saferes.runtime.resources.buffer import Buffer
from saferes.runtime.resources.device_struct import DeviceStruct
from saferes.structs import Setting
from saferes.structs.block import VIEW_ALIGNMENT, Lent


class Loans:
    """Makes Buffers of the other libraries' arrays and the bare addresses that a struct holds."""

    def __init__(self, state: SessionState) -> None:
        self.state = state

    def setting(self, *, has_block: bool = True) -> Setting:
        state = self.state
        gap = guards.ARRAY_ZONE if state.has_guards and has_block else 0
        alignment = VIEW_ALIGNMENT if state.target.real_pointers else state.alignment
        return Setting(state.target, gap, self.wrap, self._buffer_at, alignment)

    def wrap(self, array: object) -> Buffer[Any]:
        """The same Buffer as last time, while the array is where it was."""
        new = borrowing.wrap(self.state, array, None, self.state.root, None)
        old = self._made.get(id(array))
        if old is not None and not old.released and _place_of(old) == _place_of(new):
            return old
        self._made[id(array)] = new
        return new

    def end_with(self, region: Region) -> None:
        for buffer in list(vars(self).get("_made", {}).values()):
            record = buffer._record
            if record.ended is None and record.parent is not region:
                earlier = record.parent
                depend(record, region)
                if earlier is not None and earlier.children:
                    earlier.children.pop(record, None)

    def _buffer_at(self, address: int) -> Any:
        state = self.state
        is_wrapped = any(0 <= address - each.address < each.span_bytes for each in [*state.wrapped])
        if not (state.target.real_pointers and (is_wrapped or state.backend.is_on_device(address))):
            return None
        index = bisect_right(self._regions, address, key=lambda region: region.address) - 1
        region = self._regions[index] if index >= 0 else None
        if region is not None and address < region.address + region.span_bytes:
            handle = region.handle()
            return new_handle(Buffer, region, False) if handle is None else handle
        root: Any = state.root
        self._made[-address] = buffer = borrowing.wrap_pointer(
            root, address, 1, np.uint8, None, None
        )
        return buffer

    @cached_property
    def _made(self) -> WeakValueDictionary[int, Buffer[Any]]:
        return WeakValueDictionary()

    @cached_property
    def _regions(self) -> list[Region]:
        """The session's live buffers and structs, by address."""
        records = records_below(self.state.root)
        regions = [each for each in records if isinstance(each, Region) and each.span_bytes]
        live = (each for each in regions if each.kind in ("buffer", "struct") and not each.ended)
        return sorted(live, key=lambda region: region.address)


def _place_of(buffer: Buffer[Any]) -> object:
    return buffer._address, buffer.shape, buffer.dtype


def reached_by(state: SessionState, lent: Iterable[Lent]) -> list[Region]:
    """All that a launch with such pointers may use. Each must be live, and have an address."""
    reach: dict[Region, None] = {}
    for each in {each.record: each for each in lent}.values():
        region = each.record
        require_in(region, state)
        if region.span_bytes and not region.memory.address:
            raise UnsupportedError(
                f"{region.describe()} wraps an OpenCL buffer object, which has no address "
                "for a struct to point to; copy_from() it into a buffer of this session"
            )
        reach |= dict.fromkeys(regions_of(each))
    return list(reach)


def regions_of(lent: Lent) -> list[Region]:
    return [lent.record, *reach_of(lent.memory)]


def reach_of(memory: Any) -> list[Region]:
    """What kernels can get to from a Buffer or a struct that they now have a pointer to."""
    if not isinstance(memory, DeviceStruct):
        return []
    memory._pristine_root = None
    return memory._reach
