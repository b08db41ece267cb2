"""Copies between the host and the device.

The drivers make some "asynchronous" copies of pageable memory wait for the whole stream, which
would hold the lock and ignore Ctrl-C. So such a copy is small, or staged, or queued on a stream
that has drained.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from saferes.backends.protocol import Queue, Span
from saferes.runtime.allocator import Block
from saferes.runtime.context import Context
from saferes.runtime.host_copy import host_copy
from saferes.runtime.lane import Lane
from saferes.runtime.usage import Use

_CHUNK = 16 << 20
_CHUNKS_IN_FLIGHT = 2

After = Sequence[tuple[Lane, int]]
Bytes = NDArray[np.uint8]


def write_from(span: Span, address: int, queue: Queue) -> None:
    queue.write(span, address)


def read_into(span: Span, address: int, queue: Queue) -> None:
    queue.read(span, address)


def _copy_kept(lane: Lane, writing: bool, span: Span, host: Bytes, queue: Queue) -> None:
    lane.keep(host, host.nbytes)
    (queue.write if writing else queue.read)(span, host.ctypes.data)


def write(
    context: Context, lane: Lane, span: Span, data: Bytes, uses: Sequence[Use], after: After = ()
) -> None:
    """`data` may change as soon as this returns."""
    if not span.nbytes:
        context.submit(lane, None, writes=uses, after=after)
    elif span.nbytes <= context.backend.snapshot_limit:
        action = partial(_copy_kept, lane, True, span, data.copy())
        context.submit(lane, action, writes=uses, after=after)
    elif context.backend.stages:
        _write_staged(context, lane, span, data, uses, after)
    else:
        context.wait(lane, context.submit(lane, None, writes=uses, after=after))
        action = partial(_copy_kept, lane, True, span, data)
        context.wait(lane, context.submit(lane, action, writes=uses))


def read(
    context: Context,
    lane: Lane,
    span: Span,
    out: Bytes,
    uses: Sequence[Use] = (),
    after: After = (),
) -> None:
    """`out` is complete when this returns, and is not written afterwards."""
    if not span.nbytes:
        context.submit(lane, None, uses, after=after)
    elif context.backend.stages:
        _read_staged(context, lane, span, out, uses, after)
    elif span.nbytes <= context.backend.snapshot_limit:
        private = np.empty_like(out)
        action = partial(_copy_kept, lane, False, span, private)
        context.wait(lane, context.submit(lane, action, uses, after=after))
        out[:] = private
    else:
        context.wait(lane, context.submit(lane, None, uses, after=after))
        context.wait(lane, context.submit(lane, partial(_copy_kept, lane, False, span, out), uses))
    context.collect()


def _give_back(context: Context, block: Block) -> None:
    with context.lock:
        context.host_memory.give_back(block)


def _move(context: Context, target: int, source: int, nbytes: int) -> None:
    """Copy to or from a staging block, which another thread must not free meanwhile."""
    with context.staging:
        context.require_open()
        host_copy(target, source, nbytes)


def _write_staged(
    context: Context, lane: Lane, span: Span, data: Bytes, uses: Sequence[Use], after: After
) -> None:
    """The host fills one chunk while the device takes the one before."""
    ticks: collections.deque[int] = collections.deque()
    source = data.ctypes.data
    for offset in range(0, span.nbytes, _CHUNK):
        if len(ticks) == _CHUNKS_IN_FLIGHT:
            context.wait(lane, ticks.popleft())
        part = span.part(offset, min(_CHUNK, span.nbytes - offset))
        block = context.allocate(context.host_memory, part.nbytes)
        try:
            _move(context, block.memory.address, source + offset, part.nbytes)
            action = partial(write_from, part, block.memory.address)
            ticks.append(context.submit(lane, action, [block], uses, after))
            with context.lock:
                lane.keep(None, part.nbytes)  # Counts towards the bound on unfinished uploads.
                lane.mark()
        finally:
            _give_back(context, block)
    context.after_release()


def _read_staged(
    context: Context, lane: Lane, span: Span, out: Bytes, uses: Sequence[Use], after: After
) -> None:
    offsets = collections.deque(range(0, span.nbytes, _CHUNK))
    blocks: collections.deque[Block] = collections.deque()
    queued: collections.deque[tuple[int, int, int]] = collections.deque()
    target = out.ctypes.data
    try:
        while offsets or queued:
            while offsets and len(queued) < _CHUNKS_IN_FLIGHT:
                offset = offsets.popleft()
                part = span.part(offset, min(_CHUNK, span.nbytes - offset))
                blocks.append(context.allocate(context.host_memory, part.nbytes))
                action = partial(read_into, part, blocks[-1].memory.address)
                tick = context.submit(lane, action, uses, [blocks[-1]], after)
                with context.lock:
                    lane.mark()
                queued.append((tick, offset, part.nbytes))
            tick, offset, nbytes = queued.popleft()
            context.wait(lane, tick)
            _move(context, target + offset, blocks[0].memory.address, nbytes)
            with context.lock:
                context.host_memory.give_back(blocks.popleft(), finished=True)
    finally:
        while blocks:
            _give_back(context, blocks.pop())
