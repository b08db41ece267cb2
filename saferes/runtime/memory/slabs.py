"""The memory of an arena. Everything here needs the session's lock."""

from __future__ import annotations

from saferes.lifetime.record import Record
from saferes.lifetime.stats import show_bytes
from saferes.native.zeroed import Zeroed
from saferes.runtime.memory.allocator import Block
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.progress import Progress

_STACKS_FOR_A_STREAM = 2
_UNASKED_STACKS = 4


class SlabStack(Zeroed):
    """The slabs of one frame and of the frames inside it, and how far they are used."""

    frame: Record | None  # The one that has taken it.
    stream: Progress | None  # What it was taken for.
    index: int  # Of the slab that is being cut.
    offset: int  # In that slab.
    used: int  # In all of them.
    high: int  # The most that `used` has been.
    unmerged: int  # `high` when there was last no room to merge the slabs.
    in_the_way: bool  # A request failed for want of the slabs' unused ends.

    def __init__(self) -> None:
        self.slabs: list[Block] = []
        # For a graph: the blocks of images and of exact buffers, and whether a frame has each.
        self.apart: dict[Block, bool] = {}

    def reserved(self) -> int:
        total = 0
        for slab in self.slabs:
            total += slab.memory.nbytes
        return total

    def room(self) -> int:
        if not self.slabs:
            return 0
        slab = self.slabs[self.index]
        return slab.memory.nbytes - self.offset

    def holds_up(self, stream: Progress, asks_driver: bool) -> bool:
        for slab in self.slabs:  # noqa: SIM110 (a generator would not compile to a C loop)
            if slab.usage.holds_up(stream, asks_driver):
                return True
        return False

    def take_apart(self, key: object) -> Block | None:
        for block, is_taken in self.apart.items():
            if block.key == key and not is_taken:
                return block
        return None

    def is_exported(self) -> bool:
        return any(slab.exports for slab in self.slabs)


class Slabs(Zeroed):
    reserved: int
    used: int
    peak: int

    def __init__(self, state: SessionState, capacity: int, limit: int | None) -> None:
        self.capacity = capacity
        self.limit = limit
        self._state = state
        self._stacks: dict[SlabStack, None] = {}  # But for those that graphs keep.
        self._idle: list[SlabStack] = []  # Least recently used first.

    def move(self, stack: SlabStack, index: int, offset: int, used: int) -> None:
        total = self.used + used - stack.used
        stack.index, stack.offset, stack.used, self.used = index, offset, used, total
        if used > stack.high:
            stack.high = used
        if total > self.peak:
            self.peak = total

    def limit_reached(self) -> str:
        limit, in_use = show_bytes(self.limit or 0), show_bytes(self.used)
        return f"the arena's limit is {limit}, and its frames use {in_use}"

    # Choosing a stack

    def take(self, stream: Progress | None, insists: bool) -> SlabStack:
        """An idle stack, or a new one.

        With a `stream`, it does not make that wait for another, unless there is no room to grow.
        Without `insists`, a stream that has two stacks gets no third.
        """
        idle, default = self._idle, self._state.default
        position = self._first_free(stream or default, False)
        if position < 0 and stream is not None and idle:
            # Asking queues a marker, which one more stack would spare a few streams for good.
            if len(idle) >= min(len(self._state.open_streams), _UNASKED_STACKS):
                position = self._first_free(stream, True)
            if position < 0 and not insists:
                own = [at for at, stack in enumerate(idle) if stack.stream is stream]
                position = own[0] if len(own) >= _STACKS_FOR_A_STREAM else -1
        if position >= 0:
            return idle.pop(position)
        if idle and (stream is None or not self.has_room_for_twin(idle[0])):
            return idle.pop(0)
        stack = SlabStack()
        self._stacks[stack] = None
        return stack

    def _first_free(self, stream: Progress, asks_driver: bool) -> int:
        """The stream's own come first, so that streams do not keep swapping."""
        found = -1
        for position in range(len(self._idle) - 1, -1, -1):
            stack = self._idle[position]
            if (found < 0 or stack.stream is stream) and not stack.holds_up(stream, asks_driver):
                if stack.stream is stream:
                    return position
                found = position
        return found

    def has_room_for_twin(self, stack: SlabStack) -> bool:
        return stack.reserved() <= self._room_on_device()

    def room(self) -> float:
        return float("inf") if self.limit is None else self.limit - self.reserved

    def _room_on_device(self) -> float:
        memory = self._state.device_memory
        total = self._state.backend.device.memory if memory.limit is None else memory.limit
        return min(self.room(), total - memory.reserved)

    def put_back(self, stack: SlabStack) -> None:
        """Its frame has ended."""
        state = self._state
        self.move(stack, 0, 0, 0)
        if state.exports and stack.is_exported():
            for slab in [slab for slab in stack.slabs if slab.exports]:
                stack.slabs.remove(slab)
                self._give_back(slab, True)
        if stack.in_the_way:
            self.drop(stack)
            stack.in_the_way, stack.unmerged = False, 0
        stack.frame = None
        self._idle.append(stack)
        if len(stack.slabs) > 1 and stack.high > stack.unmerged:
            self._merge(stack)
        streams = len(state.open_streams)
        while len(self._idle) > 1 and self.reserved > max(2 * self.peak * streams, self.capacity):
            # A stream that runs ahead of another will ask for the same size again.
            self._discard(self._idle.pop(0), streams > 1)

    # Growing and shrinking

    def start_with(self, slab: Block) -> None:
        stack = self.take(None, False)
        self.add(stack, 0, slab)
        self._idle.append(stack)

    def note_failure(self, stack: SlabStack, needed: int) -> None:
        """If slabs cut to measure would have had room, the next frame starts with none."""
        unused = stack.reserved() - stack.used
        if unused and needed <= self._room_on_device() + unused:
            stack.in_the_way = True

    def padded(self, needed: int, wanted: int) -> int:
        """Headroom is for arenas with no limit to share it under."""
        if self.limit is not None or self._state.device_memory.limit is not None:
            return needed
        return max(needed, wanted // self._state.alignment * self._state.alignment)

    def add(self, stack: SlabStack, index: int, slab: Block) -> None:
        stack.slabs.insert(index, slab)
        self.reserved += slab.memory.nbytes

    def drop(self, stack: SlabStack, start: int = 0, cache: bool = False) -> None:
        """Give back the slabs from `start` on."""
        while len(stack.slabs) > start:
            self._give_back(stack.slabs.pop(), cache)

    def drop_kept(self, stack: SlabStack) -> None:
        """Its graph has gone."""
        self.drop(stack)
        while stack.apart:
            self._state.device_memory.give_back(stack.apart.popitem()[0])

    def _give_back(self, slab: Block, cache: bool) -> None:
        self.reserved -= slab.memory.nbytes
        # A loop that exports from every frame takes the same size again at once.
        self._state.device_memory.give_back(slab, cache or bool(slab.exports))

    def _discard(self, stack: SlabStack, cache: bool = False) -> None:
        self.drop(stack, 0, cache)
        self._stacks.pop(stack, None)

    def trim(self) -> None:
        """Give back the slabs that no open frame uses."""
        self._idle.clear()
        for stack in list(self._stacks):
            if stack.frame is None or stack.frame.owner is None:
                self.move(stack, 0, 0, 0)
                self._discard(stack)
            else:
                self.drop(stack, stack.index + 1)

    def _merge(self, stack: SlabStack) -> None:
        """Swap many slabs for one, so that the next round only bumps an offset."""
        size = max(self.capacity, self.padded(stack.high, stack.high * 5 // 4))
        stack.unmerged = stack.high
        if size <= self.room() + stack.reserved():
            slab = self._state.device_memory.take(size, stack.stream)
            if slab is not None:
                self.drop(stack)
                self.add(stack, 0, slab)
                stack.unmerged = 0
                return
        if stack.reserved() > stack.high:  # Memory is short, and exact slabs will waste none.
            self.drop(stack)
