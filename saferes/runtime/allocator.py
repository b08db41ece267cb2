"""A bounded cache of the driver's allocations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from saferes.backends.protocol import Memory, Peer, Span
from saferes.runtime.timeline import Timeline
from saferes.runtime.usage import Usage

if TYPE_CHECKING:
    from saferes.runtime.export import Hold

_SMALLEST = 512
_COARSEST = 2 << 20
_ALWAYS_CACHED_BYTES = 32 << 20
_MAX_CACHED_BLOCKS = 16384
_SPARE_BINS = 256


class Block:
    """One allocation of the driver's."""

    block = None
    peer: Peer | None = None
    usage: Usage | None = None

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.span = Span(memory, memory.address, memory.nbytes)
        self.holds: set[Hold] = set()
        self.freed_at = 0  # The default stream's tick.
        self.orphaned = False  # Released, and only exports hold it.

    @property
    def root(self) -> Block:
        return self

    def require_live(self) -> None:
        """Whoever names a bare block has taken it."""


class Allocator:
    """Every method needs the session's lock."""

    def __init__(
        self,
        timeline: Timeline,
        allocate: Callable[[int], Memory | None],
        limit: int | None,
        on_host: bool,
    ) -> None:
        self.limit = limit
        self.on_host = on_host
        self.blocks: dict[Memory, Block] = {}
        self.reserved = 0  # All that the driver has given and not got back.
        self._timeline = timeline
        self._allocate = allocate
        self.bins: dict[int, list[Block]] = {}  # By size, oldest first. Some are empty.
        self.idle: dict[Block, None] = {}  # Oldest first.
        self.idle_bytes = 0
        self._max_idle_bytes = _ALWAYS_CACHED_BYTES
        self._ceiling = max(2 * _ALWAYS_CACHED_BYTES, timeline.backend.device.memory // 8)
        if on_host:  # Page-locked memory is taken from every other program.
            self._ceiling = min(self._ceiling, 1 << 30)
            self._max_idle_bytes = 2 * _ALWAYS_CACHED_BYTES  # Room for staging.

    def block_size(self, nbytes: int) -> int:
        """Rounds up by at most an eighth, so that similar sizes share blocks."""
        if self.limit is not None:
            return nbytes
        grain = min(_COARSEST, max(_SMALLEST, 1 << max(0, nbytes.bit_length() - 4)))
        return -(-nbytes // grain) * grain

    def take(self, nbytes: int, exact: bool = False) -> Block | None:
        """None if there is no room just now."""
        timeline = self._timeline
        size = nbytes if exact else self.block_size(nbytes)
        if candidates := self.bins.get(size):
            # On one stream, later work follows the old work anyway. The host does not.
            if not timeline.tracking and not self.on_host:
                return self._leave_cache(candidates[-1])
            if self._is_finished(candidates[0]):
                return self._leave_cache(candidates[0])
        if size > timeline.backend.max_allocation:
            return None
        if self.limit is not None and self.reserved + size > self.limit:
            return None
        memory = self._allocate(size)
        if memory is None:
            return None
        block = self.blocks[memory] = Block(memory)
        block.usage = Usage(timeline.epoch, {}) if timeline.tracking else None
        self.reserved += size
        # The cache may grow as large as the program's own peak.
        in_use = self.reserved - self.idle_bytes - timeline.deferred_bytes
        self._max_idle_bytes = min(self._ceiling, max(self._max_idle_bytes, in_use))
        return block

    def _leave_cache(self, block: Block) -> Block:
        size = block.memory.nbytes
        candidates = self.bins[size]
        if candidates[-1] is block:
            candidates.pop()
        else:
            candidates.remove(block)
        self.idle.pop(block, None)
        self.idle_bytes -= size
        if self._timeline.tracking:
            block.usage = Usage(self._timeline.epoch, {})
        return block

    def _is_finished(self, block: Block) -> bool:
        timeline, usage = self._timeline, block.usage
        if timeline.tracking and usage is not None and usage.epoch == timeline.epoch:
            return all(lane.reached(tick) for lane, tick in usage.conflicts(writing=True))
        return timeline.default.reached(block.freed_at)

    def give_back(self, block: Block, cache: bool = True, finished: bool = False) -> None:
        timeline = self._timeline
        block.orphaned = bool(block.holds)
        if block.orphaned or timeline.closed:
            return
        size = block.memory.nbytes
        if not cache or size > self._max_idle_bytes:
            timeline.defer(partial(self._free, block), size)
            return
        block.freed_at = 0 if finished else timeline.default.tick
        candidates = self.bins.get(size)
        if candidates is None:
            if len(self.bins) > 2 * len(self.idle) + _SPARE_BINS:
                self.bins = {size: blocks for size, blocks in self.bins.items() if blocks}
            candidates = self.bins[size] = []
        self.idle[block] = None
        candidates.append(block)
        self.idle_bytes += size
        if self.idle_bytes > self._max_idle_bytes or len(self.idle) > _MAX_CACHED_BLOCKS:
            self.trim(self._max_idle_bytes, _MAX_CACHED_BLOCKS)

    def trim(self, nbytes: int = 0, count: int = 0) -> None:
        """Evict the oldest blocks, down to these bounds."""
        while self.idle and (self.idle_bytes > nbytes or len(self.idle) > count):
            oldest = next(iter(self.idle))
            if oldest in self.bins.get(oldest.memory.nbytes, ()):
                self.give_back(self._leave_cache(oldest), cache=False)
            else:  # An interrupt came while it was leaving.
                del self.idle[oldest]

    def _free(self, block: Block) -> None:
        if self.blocks.pop(block.memory, None) is not None:
            self.reserved -= block.memory.nbytes
            self._timeline.backend.free(block.memory)

    def pending_and_cached(self) -> tuple[int, int]:
        """What queued work may still use, and what it cannot."""
        pending = 0
        if not self._timeline.backend.lost:
            pending = sum(b.memory.nbytes for b in self.idle if not self._is_finished(b))
        return pending, sum(block.memory.nbytes for block in self.idle) - pending
