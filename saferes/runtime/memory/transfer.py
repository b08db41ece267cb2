"""Copies between the host and the device. Host arrays are contiguous, and as large as the span.

The drivers make some "asynchronous" copies of pageable memory wait for the whole stream, which
would hold the lock and ignore Ctrl-C. So such a copy is small, or staged, or queued on a stream
that has drained.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes.backends.steps import Span
from saferes.native.raw_memory import address_of, bytes_at
from saferes.native.signals import answer_signals
from saferes.runtime.host.host_copy import host_copy
from saferes.runtime.memory.allocator import Block
from saferes.runtime.memory.region import take_block
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.ordering.usage import Ordered

_CHUNK = 16 << 20
_CHUNKS_IN_FLIGHT = 2


def write(
    state: SessionState,
    stream: Progress,
    span: Span,
    data: NDArray[Any],
    uses: list[Ordered],
    after: Points,
) -> None:
    """`data` may change as soon as this returns."""
    if not span.nbytes:
        state.submit(stream, Operation([], [], uses), after)
    elif span.nbytes <= state.snapshot_limit and (type(span) is Span or not state.stages):
        snapshot = bytes_at(address_of(data), span.nbytes)
        operation = _direct(span, snapshot, True, [], uses)
        # Several streams often read what was uploaded, and must not wait for each other to do it.
        operation.marks = len(state.open_streams) > 1
        state.submit(stream, operation, after)
    elif state.stages:
        _write_staged(state, stream, span, address_of(data), uses, after)
    else:
        state.wait(stream, state.submit(stream, Operation([], [], uses), after))
        state.wait(stream, state.submit(stream, _direct(span, data, True, [], uses)))


def read(
    state: SessionState,
    stream: Progress,
    span: Span,
    out: NDArray[Any],
    uses: list[Ordered],
    after: Points,
) -> None:
    """`out` is complete when this returns, and is not written afterwards."""
    if state.lock.held_here():
        _read_aside(state, span, out, uses)
    elif not span.nbytes:
        state.submit(stream, Operation([], uses, []), after)
    elif state.stages:
        _read_staged(state, stream, span, address_of(out), uses, after)
    elif span.nbytes <= state.snapshot_limit:
        private = np.empty(span.nbytes, "B")
        state.wait(stream, state.submit(stream, _direct(span, private, False, uses, []), after))
        host_copy(address_of(out), address_of(private), span.nbytes)
    else:
        state.wait(stream, state.submit(stream, Operation([], uses, []), after))
        state.wait(stream, state.submit(stream, _direct(span, out, False, uses, [])))
    state.collect()


def _direct(
    span: Span, host: Any, upwards: bool, reads: list[Ordered], writes: list[Ordered]
) -> Operation:
    operation = Operation([span.copy_with_host(address_of(host), upwards)], reads, writes)
    operation.host, operation.host_bytes = host, span.nbytes
    return operation


def _read_aside(state: SessionState, span: Span, out: NDArray[Any], uses: list[Ordered]) -> None:
    """For a finalizer or a signal handler inside a locked step: it changes no count or note.

    A handler that saves the results is the one call that cannot be put off.
    """
    if not span.nbytes:
        return
    state.require_open()
    stream, private = state.default, np.empty(span.nbytes, "B")
    for memory in uses:
        if (peer := memory.root().peer) is not None:
            peer.before(stream.queue)
    state.wait_aside()
    state.read_aside.append(private)  # If Ctrl-C comes, the driver may write to it at any time.
    span.copy_with_host(address_of(private), False).run(stream.queue)
    state.wait_aside()
    state.read_aside.pop()
    host_copy(address_of(out), address_of(private), span.nbytes)


def _return_staging(state: SessionState, block: Block) -> None:
    state.lock.enter()
    try:
        state.host_memory.give_back(block)
    finally:
        state.lock.leave()


def _move(state: SessionState, target: int, source: int, nbytes: int) -> None:
    """Copy to or from a staging block, which another thread must not free meanwhile."""
    answer_signals()  # A device that keeps up leaves no wait in which to do it.
    with state.staging:
        state.require_open()
        host_copy(target, source, nbytes)


def _write_staged(
    state: SessionState,
    stream: Progress,
    span: Span,
    source: int,
    uses: list[Ordered],
    after: Points,
) -> None:
    """The host fills one chunk while the device takes the one before."""
    ticks: list[int] = []
    offset = 0
    while offset < span.nbytes:
        if len(ticks) == _CHUNKS_IN_FLIGHT:
            state.wait(stream, ticks.pop(0))
        part = span.chunk(offset, _CHUNK)
        block = take_block(state, state.host_memory, part.nbytes, False, None)
        try:
            _move(state, block.memory.address, source + offset, part.nbytes)
            operation = Operation([part.copy_with_host(block.memory.address, True)], [block], uses)
            operation.marks, operation.host_bytes = True, part.nbytes
            ticks.append(state.submit(stream, operation, after))
        finally:
            _return_staging(state, block)
        offset += part.nbytes
    state.after_release()


def _read_staged(
    state: SessionState,
    stream: Progress,
    span: Span,
    target: int,
    uses: list[Ordered],
    after: Points,
) -> None:
    blocks: list[Block] = []
    chunks: list[tuple[int, int]] = []  # The tick and the size of each.
    queued = moved = 0
    try:
        while moved < span.nbytes:
            while queued < span.nbytes and len(chunks) < _CHUNKS_IN_FLIGHT:
                part = span.chunk(queued, _CHUNK)
                block = take_block(state, state.host_memory, part.nbytes, False, None)
                blocks.append(block)
                step = part.copy_with_host(block.memory.address, False)
                operation = Operation([step], uses, [block])
                operation.marks = True
                chunks.append((state.submit(stream, operation, after), part.nbytes))
                queued += part.nbytes
            block, (tick, nbytes) = blocks[0], chunks.pop(0)
            state.wait(stream, tick)
            _move(state, target + moved, block.memory.address, nbytes)
            _return_staging(state, blocks.pop(0))
            moved += nbytes
    finally:
        while blocks:
            _return_staging(state, blocks.pop())
