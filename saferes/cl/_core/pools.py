"""The allocators and memory pools of `pyopencl.tools`.

A block goes back to its pool only when no queue could use it ahead of its earlier work.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import pyopencl
from pyopencl import tools

from saferes.cl._core import fences, holds, ledgers
from saferes.cl._core.call_arguments import QueueLike
from saferes.cl._core.memory import BUFFER_TYPES, adopt_memory, allocate
from saferes.cl._core.owned import GivenBackLate, MemoryRecord, adopt, checks_use, release_raw
from saferes.cl._core.queues import lasting_queue
from saferes.cl._core.standin import StandIn
from saferes.cl._core.svm import AllocationMethods, SVMAllocation, SVMRecord

T = TypeVar("T")

_MOST_PENDING_BYTES = 256 << 20


class _BufferAllocator:
    def __call__(self: Any, size: int) -> Any:
        made = allocate(tools.AllocatorBase.__call__, self, size)
        return None if made is None else adopt_memory(made)


class DeferredAllocator(_BufferAllocator, tools.DeferredAllocator, metaclass=StandIn):
    pass


class ImmediateAllocator(_BufferAllocator, tools.ImmediateAllocator, metaclass=StandIn):
    def __init__(self, queue: QueueLike, mem_flags: int = pyopencl.mem_flags.READ_WRITE) -> None:
        tools.ImmediateAllocator.__init__(self, lasting_queue(queue), mem_flags)


class _MemoryPoolRecord(ledgers.CountedRecord):
    """Shows a pool's idle blocks as cached, and frees them when the pool's scope ends."""

    def __init__(self, pool: object) -> None:
        super().__init__("")
        self.pool: weakref.ref[Any] = weakref.ref(pool)

    def spare_bytes(self) -> tuple[int, int, int]:
        pool = self.pool()
        if pool is None or not pool.held_blocks:
            return 0, 0, 0
        return 0, pool.managed_bytes - pool.active_bytes, 0

    def outlive_scope(self) -> None:
        if (pool := self.pool()) is not None:
            pool.free_held()


class _PooledBufferRecord(MemoryRecord):
    def free(self, value: Any) -> None:
        if value is not None:
            self.freeing = True
            self.give_back(value)

    def give_back(self, value: Any) -> None:
        if self.nbytes and (self.ended_with_scope() or not fences.allow_reuse(self.context)):
            self.after_work(value, release_raw)
        else:
            release_raw(value)


class _PooledSVMRecord(SVMRecord):
    def give_back(self, value: Any) -> None:
        # The pool may free an idle block, which waits only for the queue that it is bound to.
        queue = None if self.ended_with_scope() else value._queue
        if queue is not None and fences.allow_reuse(self.context, on=queue):
            release_raw(value)
        else:
            super().give_back(value)


def _take_block(make: Callable[[Any, int], T], pool: Any, size: int) -> T:
    """Without a limit, a loop that runs ahead of the device would get a new block each round."""
    if pool.active_bytes > pool._sr_fewest_active + _MOST_PENDING_BYTES:
        if sum(hold.nbytes for hold in list(holds.holds.values())) > _MOST_PENDING_BYTES // 2:
            holds.drain(lambda hold: hold.nbytes > 0)
        pool._sr_fewest_active = pool.active_bytes
    pool._sr_fewest_active = min(pool._sr_fewest_active, pool.active_bytes)
    return allocate(make, pool, size)


@checks_use
class PooledBuffer(GivenBackLate, tools.PooledBuffer, metaclass=StandIn):
    pass


BUFFER_TYPES.add(PooledBuffer)


@checks_use
class PooledSVM(AllocationMethods, tools.PooledSVM, metaclass=StandIn):
    def enqueue_release(self) -> None:
        self.release()


class MemoryPool(tools.MemoryPool, metaclass=StandIn):
    def __init__(self, allocator: tools.AllocatorBase, leading_bits_in_bin_id: int = 4) -> None:
        tools.MemoryPool.__init__(self, allocator, leading_bits_in_bin_id)
        self._sr_fewest_active = 0
        ledgers.count(self, _MemoryPoolRecord(self))

    def allocate(self, size: int) -> PooledBuffer:
        made = _take_block(tools.MemoryPool.allocate, self, size)
        record = _PooledBufferRecord("buffer", int(size))
        if size:
            record.context, ledgers.handles[record] = made.context.int_ptr, made.int_ptr
        fences.fenced.add(record)
        return adopt(made, PooledBuffer, record)

    __call__ = allocate


class SVMAllocator(tools.SVMAllocator, metaclass=StandIn):
    def __init__(
        self,
        context: pyopencl.Context,
        alignment: int = 0,
        flags: int = pyopencl.svm_mem_flags.READ_WRITE,
        queue: QueueLike | None = None,
    ) -> None:
        tools.SVMAllocator.__init__(self, context, alignment, flags, lasting_queue(queue))
        self._context = context

    def __call__(self, size: int) -> SVMAllocation:
        made = allocate(tools.SVMAllocator.__call__, self, size)
        return adopt(made, SVMAllocation, SVMRecord(made, self._context))


class SVMPool(tools.SVMPool, metaclass=StandIn):
    def __init__(self, allocator: tools.SVMAllocator, leading_bits_in_bin_id: int = 4) -> None:
        tools.SVMPool.__init__(self, allocator, leading_bits_in_bin_id)
        self._context = getattr(allocator, "_context", None)
        self._sr_fewest_active = 0
        ledgers.count(self, _MemoryPoolRecord(self))

    def __call__(self, size: int) -> PooledSVM:
        made = _take_block(tools.SVMPool.__call__, self, size)
        return adopt(made, PooledSVM, _PooledSVMRecord(made, self._context))
