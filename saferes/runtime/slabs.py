"""The memory of an arena. Everything here needs the session's lock."""

from __future__ import annotations

from saferes.runtime.allocator import Block
from saferes.runtime.context import Context


class Stack:
    """The slabs of one outermost frame, and of the frames inside it."""

    def __init__(self) -> None:
        self.slabs: list[Block] = []
        self.high = 0  # The most that its frames have used at once.
        self.unmerged = 0  # `high` when there was last no room to merge the slabs.
        self.in_the_way = False  # A request failed for want of the slabs' unused ends.

    @property
    def reserved(self) -> int:
        return sum(slab.memory.nbytes for slab in self.slabs)


class Slabs:
    def __init__(self, context: Context, capacity: int, limit: int | None) -> None:
        self.capacity = capacity
        self.limit = limit
        self.reserved = 0
        self.idle: list[Stack] = []
        self._context = context

    def room(self) -> float:
        return float("inf") if self.limit is None else self.limit - self.reserved

    def note_failure(self, stack: Stack, used: int, needed: int) -> None:
        """If slabs cut to measure would have had room, the next frame starts with none."""
        memory, unused = self._context.device_memory, stack.reserved - used
        total = self._context.backend.device.memory if memory.limit is None else memory.limit
        if unused and needed <= min(self.room(), total - memory.reserved) + unused:
            stack.in_the_way = True

    def padded(self, needed: int, wanted: int) -> int:
        """Headroom is for arenas with no limit to share it under."""
        if self.limit is not None or self._context.device_memory.limit is not None:
            return needed
        alignment = self._context.backend.alignment
        return max(needed, wanted // alignment * alignment)

    def add(self, stack: Stack, index: int, slab: Block) -> None:
        stack.slabs.insert(index, slab)
        self.reserved += slab.memory.nbytes

    def drop(self, stack: Stack, start: int = 0) -> None:
        """Give back the slabs from `start` on."""
        while len(stack.slabs) > start:
            self._give_back(stack.slabs.pop())

    def _give_back(self, slab: Block) -> None:
        self.reserved -= slab.memory.nbytes
        # A loop that exports from every frame takes the same size again at once.
        self._context.device_memory.give_back(slab, cache=bool(slab.holds))

    def drop_idle(self) -> None:
        while self.idle:
            self.drop(self.idle.pop())

    def put_back(self, stack: Stack, peak: int) -> None:
        """Its outermost frame has ended."""
        self.idle.append(stack)
        if self._context.holds:
            for slab in [slab for slab in stack.slabs if slab.holds]:
                stack.slabs.remove(slab)
                self._give_back(slab)
        if stack.in_the_way:
            self.drop(stack)
            stack.in_the_way, stack.unmerged = False, 0
        if len(stack.slabs) > 1 and stack.high > stack.unmerged:
            self._merge(stack)
        while len(self.idle) > 1 and self.reserved > max(2 * peak, self.capacity):
            self.drop(self.idle.pop(0))

    def _merge(self, stack: Stack) -> None:
        """Swap many slabs for one, so that the next round only bumps an offset."""
        size = max(self.capacity, self.padded(stack.high, stack.high * 5 // 4))
        stack.unmerged = stack.high
        if size <= self.room() + stack.reserved:
            slab = self._context.device_memory.take(size, exact=True)
            if slab is not None:
                self.drop(stack)
                self.add(stack, 0, slab)
                stack.unmerged = 0
                return
        if stack.reserved > stack.high:  # Memory is short, and exact slabs will waste none.
            self.drop(stack)
