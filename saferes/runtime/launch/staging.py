"""Slices of OpenCL buffer objects that start where no sub-buffer can: kernels get a copy."""

from __future__ import annotations

from typing import NamedTuple

from saferes.backends.steps import Copy, Span, Step
from saferes.errors import ArgumentError
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.memory.allocation import Allocation
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources.base import SessionResource, new_handle


class LentArray(NamedTuple):
    position: int  # Among the arguments.
    buffer: int
    offset: int
    span: Span
    writes: bool
    needs_copy: bool

    def extent(self) -> tuple[int, int, int]:
        return self.buffer, self.offset, self.offset + self.span.nbytes


def stage(state: SessionState, call: KernelCall, lent: list[LentArray]) -> list[object]:
    """Gives what keeps the copies. They go with this call, or with a graph."""
    groups: dict[tuple[int, int, int], list[LentArray]] = {}
    for array in lent:
        if array.needs_copy:
            _require_apart(state, call, array, lent)
            groups.setdefault(array.extent(), []).append(array)
    keepers: list[object] = []
    for same in groups.values():
        span = same[0].span
        spare = Allocation.__new__(Allocation)
        spare.set_up(state, "", state.elements.bytes, (span.nbytes,))
        spare.allocate(state.device_memory, state.root, None, call.stream)
        keepers.append(new_handle(SessionResource, spare, True))
        call.use(spare, True)
        for array in same:
            call.launch.set_place(array.position, spare.memory, spare.address, span.nbytes)
        back: list[Step] = [Copy(span, spare.span())] if any(a.writes for a in same) else []
        call.steps = [Copy(spare.span(), span), *call.steps, *back]
    return keepers


def _require_apart(
    state: SessionState, call: KernelCall, array: LentArray, lent: list[LentArray]
) -> None:
    buffer, start, end = array.extent()
    for other in lent:
        its_buffer, its_start, its_end = other.extent()
        overlaps = its_buffer == buffer and its_start < end and start < its_end
        if overlaps and other.extent() != array.extent() and (array.writes or other.writes):
            raise ArgumentError(
                f"kernel {call.launch.name!r}: arguments {array.position + 1} and "
                f"{other.position + 1} overlap, and the first of them does not start at a multiple "
                f"of {state.alignment} bytes; pass the whole array and an offset"
            )
