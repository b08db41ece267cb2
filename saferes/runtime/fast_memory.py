"""The hot paths of memory: `empty`, a buffer's release, and the start and end of a frame.

A Python call costs as much as these steps do, so each function writes out, for the plainest case
only, what `attach`, `release` and the records' methods do. It gives None or False for any other
case, having changed nothing. An interrupt at any line leaves a state that `release` can finish.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable

from saferes.lifetime.record import Account, Watch, dropped
from saferes.runtime.context import Spec
from saferes.runtime.frame_record import ArenaRecord, FrameRecord
from saferes.runtime.region import Allocation

_new = object.__new__
_stack = sys._getframe
_USER = 2  # Frames above these functions.
_queue_release = dropped.append


def reuse_block(owner: Account, spec: Spec, holder: object) -> Allocation | None:
    """An allocation from the cache, which goes when `holder` does."""
    context = spec.context
    allocator, size, nbytes = context.device_memory, spec.block_size, spec.nbytes
    with context.lock:
        blocks = allocator.bins.get(size)
        if not blocks or not context.default.fast_until or owner.ended is not None:
            return None
        block = blocks.pop()
        allocator.idle.pop(block, None)
        allocator.idle_bytes -= size
        user = _stack(_USER)
        record = _new(Allocation)
        record.tree = context
        record.spec = spec
        record.nbytes = nbytes
        record.made = (user.f_code, user.f_lasti)
        record.allocator = allocator
        record.block = block
        record.memory = memory = block.memory
        record.address = memory.address
        record.token = spec.token
        record.ended = None
        record.watch = watch = Watch(holder, _queue_release)
        watch.record = record
        record.owner = record.account = owner
        owner.children[record] = None
        owner.created["buffer"] = owner.created.get("buffer", 0) + 1
        owner.charge(nbytes)
    return record


def return_block(record: Allocation) -> bool:
    context = record.tree
    if context.lock._is_owned():
        return False
    with context.lock:
        block, owner = record.block, record.account
        if (
            block is None
            or owner is None
            or record.ended is not None
            or record.children
            or context.uncharged
            or not context.default.fast_until
        ):
            return False
        user = _stack(_USER)
        record.ended = ((user.f_code, user.f_lasti), None)
        record.token = record.block = None
        record.allocator.give_back(block)
        owner.charge(-record.nbytes)
        del owner.children[record]
        record.owner = record.account = record.watch = None
    if context.deferred:
        context.after_release()
    return True


def open_outermost(arena: ArenaRecord, key: Hashable) -> FrameRecord | None:
    context, idle = arena.tree, arena.slabs.idle
    with context.lock:
        if key in arena.innermost or not idle or arena.ended is not None or context.debug:
            return None
        stack = idle[-1]
        if not stack.slabs:
            return None
        user, memory = _stack(_USER), stack.slabs[0].memory
        frame = _new(FrameRecord)
        frame.tree = context
        frame.made = (user.f_code, user.f_lasti)
        frame.children = {}
        frame.created = {}
        frame.fresh = []
        frame.arena = frame.owner = frame.account = arena
        frame.key = key
        frame.ended = frame.inner = None
        frame.held = frame.peak = frame.index = frame.below = 0
        frame.memory = memory
        frame.cursor = memory.address
        frame.end = frame.fast_end = memory.address + memory.nbytes
        frame.slab_stack = idle.pop()
        frame.is_open = True
        arena.children[frame] = None
        arena.created["frame"] = arena.created.get("frame", 0) + 1
        arena.innermost[key] = frame
        context.uncharged[frame] = None
    return frame


def end_outermost(frame: FrameRecord) -> bool:
    context, arena, stack = frame.tree, frame.arena, frame.slab_stack
    if dropped or context.lock._is_owned():
        return False
    with context.lock:
        if (
            frame.children
            or frame.ended is not None
            or frame.owner is not arena
            or len(context.uncharged) != 1
            or len(stack.slabs) != 1
            or arena.slabs.idle
            or arena.ended is not None
            or context.holds
            or context.tracking
            or context.recordings
        ):
            return False
        user = _stack(_USER)
        frame.ended = ((user.f_code, user.f_lasti), None)
        frame.fast_end = 0
        used = frame.cursor - frame.memory.address
        if used > stack.high:
            stack.high = used
            arena.used()
        if frame.fresh:
            frame.sweep()
        del context.uncharged[frame], arena.innermost[frame.key]
        frame.is_open = False
        arena.slabs.idle.append(stack)
        totals = arena.created
        for kind, count in frame.created.items():
            totals[kind] = totals.get(kind, 0) + count
        del arena.children[frame]
        frame.owner = frame.account = None
    if context.deferred:
        context.after_release()
    return True
