"""Slices of OpenCL buffer objects that start where no sub-buffer can: kernels get a copy."""

from __future__ import annotations

from typing import NamedTuple

from saferes.backends.steps import Copy, Span, Step
from saferes.backends.touches import Range, overlap
from saferes.errors import ArgumentError
from saferes.runtime.launch.call import KernelCall
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources.moves import new_spare, range_in_object


class LentArray(NamedTuple):
    position: int  # Among the arguments.
    buffer: int
    offset: int
    span: Span
    writes: bool
    needs_copy: bool

    def extent(self) -> Range:
        return self.buffer, self.offset, self.offset + self.span.nbytes


def stage(state: SessionState, call: KernelCall, lent: list[LentArray]) -> list[object]:
    """Gives what keeps the copies. They go with this call, or with a graph."""
    call.end()
    groups: dict[Range, list[LentArray]] = {}
    for array in lent:
        if array.needs_copy:
            _require_apart(state, call, array, lent)
            groups.setdefault(array.extent(), []).append(array)
    keepers: list[object] = []
    for same in groups.values():
        span = same[0].span
        spare, keeper = new_spare(state, span.nbytes, call.stream)
        keepers.append(keeper)
        call.use(spare, True)
        for array in same:
            call.launch.set_place(array.position, spare.memory, spare.address, span.nbytes)
        back: list[Step] = [Copy(span, spare.span())] if any(a.writes for a in same) else []
        call.steps = [Copy(spare.span(), span), *call.steps, *back]
    return keepers


def _require_apart(
    state: SessionState, call: KernelCall, array: LentArray, lent: list[LentArray]
) -> None:
    """A copy would miss what the kernel writes through the other, or write over it."""
    others = [(other.extent(), other.writes) for other in lent if other.extent() != array.extent()]
    for memory in (*call.reads, *call.writes):
        if isinstance(memory, Region) and (extent := range_in_object(memory)):
            others.append((extent, memory in call.writes))
    if any(
        overlap(extent, array.extent()) and (writes or array.writes) for extent, writes in others
    ):
        raise ArgumentError(
            f"kernel {call.launch.name!r}: argument {array.position + 1} overlaps another, and "
            f"does not start at a multiple of {state.alignment} bytes; pass the whole array and an "
            "offset"
        )
