"""A bounded cache of the driver's allocations."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from saferes.backends.images import ImageFormat
from saferes.backends.steps import Memory
from saferes.lifetime.record import Record
from saferes.native.zeroed import Zeroed
from saferes.runtime.ordering.progress import Progress
from saferes.runtime.ordering.scheduler import Scheduler
from saferes.runtime.ordering.usage import Ordered, Usage

_SMALLEST = 512
_COARSEST = 2 << 20
_ALWAYS_CACHED_BYTES = 32 << 20
_MAX_CACHED_BLOCKS = 16384
_SPARE_BINS = 256
_UNASKED_BLOCKS = 32
_UNASKED_BYTES = 4 << 20

BinKey = int | ImageFormat  # Blocks with the same can stand in for each other.


class Block(Ordered):
    """One allocation of the driver's."""

    usage: Usage
    freed_at: int  # Its place in the order in which blocks entered the cache.
    orphaned: bool  # Released, and only exports hold it.

    def __init__(self, memory: Memory, key: BinKey, made_at: int) -> None:
        self.memory = memory
        self.key = key
        self.made_at = made_at
        self.usage = Usage()
        self.exports: set[Record] = set()


class Allocator(Zeroed):
    """Every method but `block_size` and `is_crowded` needs the session's lock."""

    reserved: int  # All that the driver has given and not got back.
    leaving: int  # The part of that which goes back once the queued work has finished.
    _clock: int
    _idle_bytes: int
    _idle_count: int

    def __init__(
        self,
        scheduler: Scheduler,
        allocate: Callable[[int], Memory | None],
        limit: int | None,
        on_host: bool,
        exact: bool = False,
    ) -> None:
        """If it is `exact`, it neither rounds sizes nor reuses blocks."""
        self._is_exact = exact
        self.limit = limit
        self.on_host = on_host
        self._scheduler = scheduler
        self._allocate = allocate
        self._bins: dict[BinKey, list[Block]] = {}  # Oldest first. Some are empty.
        self._leaving: set[Block] = set()
        self._max_idle_bytes = _ALWAYS_CACHED_BYTES
        self._ceiling = max(2 * _ALWAYS_CACHED_BYTES, scheduler.backend.device.memory // 8)
        if on_host:  # Page-locked memory is taken from every other program.
            self._ceiling = min(self._ceiling, 1 << 30)
            self._max_idle_bytes = 2 * _ALWAYS_CACHED_BYTES  # Room for staging.

    def block_size(self, nbytes: int) -> int:
        """Rounds up by at most an eighth, so that similar sizes share blocks."""
        if self.limit is not None or self._is_exact:
            return nbytes
        grain = _SMALLEST
        while grain < _COARSEST and grain * 16 <= nbytes:
            grain *= 2
        return (nbytes + grain - 1) & -grain

    def take(
        self, size: int, stream: Progress | None, image: ImageFormat | None = None
    ) -> Block | None:
        """None if there is no room just now. `stream` will use it first, if that is known.

        The block never makes that stream, or any if it is unknown, wait for another.
        """
        scheduler = self._scheduler
        if self.on_host:
            stream = None
        elif len(scheduler.streams) == 1:
            stream = scheduler.default
        blocks = self._bins.get(size if image is None else image)
        if blocks:
            position = len(blocks) - 1
            while position > 0 and len(blocks) - position <= len(scheduler.streams):
                block = blocks[position]
                if not block.usage.holds_up(stream, False):
                    return self._leave_cache(blocks.pop(position))
                position -= 1
            # Asking queues a marker, which one more small block would spare for many rounds.
            is_many = len(blocks) >= _UNASKED_BLOCKS or len(blocks) * size >= _UNASKED_BYTES
            block = blocks[0]
            if not block.usage.holds_up(stream, is_many or self.on_host or self.limit is not None):
                return self._leave_cache(blocks.pop(0))
        return self._new_block(size, image)

    def _leave_cache(self, block: Block) -> Block:
        self._idle_bytes -= block.memory.nbytes
        self._idle_count -= 1
        block.usage.start_anew()
        return block

    def _new_block(self, size: int, image: ImageFormat | None) -> Block | None:
        backend = self._scheduler.backend
        if size > backend.max_allocation:
            return None
        if self.limit is not None and self.reserved + size > self.limit:
            return None
        memory = self._allocate(size) if image is None else backend.allocate_image(image)
        if memory is None:
            return None
        self.reserved += size
        # The cache may grow as large as the program's own peak.
        in_use = self.reserved - self._idle_bytes - self.leaving
        self._max_idle_bytes = min(self._ceiling, max(self._max_idle_bytes, in_use))
        self._clock += 1
        return Block(memory, size if image is None else image, self._clock)

    def give_back(self, block: Block, cache: bool = True) -> None:
        block.orphaned = bool(block.exports)
        if block.orphaned or self._scheduler.root.ended is not None:  # It goes with the backend.
            return
        size = block.memory.nbytes
        if not cache or self._is_exact or size > self._max_idle_bytes:
            self._free_later(block)
            return
        blocks = self._bins.get(block.key)
        if blocks is None:
            if len(self._bins) > 2 * self._idle_count + _SPARE_BINS:
                self._sort_into_bins(self._idle())
            blocks = self._bins[block.key] = []
        self._clock += 1
        block.freed_at = self._clock
        blocks.append(block)
        self._idle_bytes += size
        self._idle_count += 1
        if self._idle_bytes > self._max_idle_bytes:
            self.trim(self._max_idle_bytes)

    def is_crowded(self) -> bool:
        return self._idle_count > _MAX_CACHED_BLOCKS

    def thin_out(self) -> None:
        """For when a release is over. By then the first allocations are here, which free faster."""
        if self.is_crowded():
            idle = sorted(self._idle(), key=operator.attrgetter("made_at"))
            self._evict(idle, len(idle) - _MAX_CACHED_BLOCKS * 7 // 8)

    def _idle(self) -> list[Block]:
        """Oldest first."""
        idle = [block for blocks in list(self._bins.values()) for block in blocks]
        return sorted(idle, key=operator.attrgetter("freed_at"))

    def _sort_into_bins(self, idle: list[Block]) -> None:
        bins: dict[BinKey, list[Block]] = {}
        for block in idle:
            bins.setdefault(block.key, []).append(block)
        self._bins, self._idle_bytes, self._idle_count = bins, _total(idle), len(idle)

    def trim(self, nbytes: int = 0) -> None:
        """Evict the oldest blocks, down to `nbytes`. An eighth go anyway, so that this is rare."""
        idle = self._idle()
        count = len(idle) // 8
        left = _total(idle[count:])
        while left > nbytes:
            left -= idle[count].memory.nbytes
            count += 1
        self._evict(idle, count)

    def _evict(self, idle: list[Block], count: int) -> None:
        self._sort_into_bins(sorted(idle[count:], key=operator.attrgetter("freed_at")))
        for block in idle[:count]:
            self._free_later(block)

    def _free_later(self, block: Block) -> None:
        # PoCL frees its oldest allocations much faster than its newest.
        self._scheduler.defer(partial(self._free, block), block.memory.nbytes, block.made_at)
        self._leaving.add(block)
        self.leaving += block.memory.nbytes

    def _free(self, block: Block) -> None:
        if block in self._leaving:
            self._leaving.remove(block)
            self.reserved -= block.memory.nbytes
            self.leaving = self.leaving - block.memory.nbytes if self._leaving else 0
        self._scheduler.backend.free(block.memory)

    def pending_and_cached(self, asks_driver: bool) -> tuple[int, int]:
        """What queued work may still use, and what it cannot."""
        idle, pending = self._idle(), []
        if not self._scheduler.backend.lost:
            pending = [block for block in idle if block.usage.holds_up(None, asks_driver)]
        return _total(pending), _total(idle) - _total(pending)


def _total(blocks: list[Block]) -> int:
    return sum(block.memory.nbytes for block in blocks)
