"""Making room when an allocation finds none, and saying why there is none to be had."""

from __future__ import annotations

import gc

from saferes.backends.images import ImageFormat
from saferes.errors import OutOfMemoryError
from saferes.lifetime.ledger import records_below, summarize
from saferes.lifetime.release import release
from saferes.lifetime.stats import show_bytes
from saferes.runtime.memory.allocator import Allocator, Block
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.usage import Ordered

_LARGEST_HOLDERS = 5


def make_room(
    state: SessionState, allocator: Allocator, nbytes: int, image: ImageFormat | None
) -> Block:
    """Waits, and gives a block of exactly `nbytes`."""
    backend, limit = state.backend, allocator.limit
    if nbytes <= min(backend.max_allocation, nbytes if limit is None else limit):
        for last_resort in (False, True):
            if last_resort:
                gc.collect()
                _finish_releases(state)
            if (block := _take_after_trim(state, allocator, nbytes, image)) is not None:
                return block
    if allocator.on_host:
        raise out_of_memory(state, nbytes, "the host cannot lock that much memory", on_host=True)
    if limit is not None and allocator.reserved - allocator.leaving + nbytes > limit:
        raise out_of_memory(state, nbytes, f"memory_limit is {show_bytes(limit)}")
    reason = f"{backend.device} has {show_bytes(backend.device.memory)}"
    if nbytes > backend.max_allocation:
        reason += f", and at most {show_bytes(backend.max_allocation)} in one piece"
    raise out_of_memory(state, nbytes, reason)


def _take_after_trim(
    state: SessionState, allocator: Allocator, nbytes: int, image: ImageFormat | None
) -> Block | None:
    """Other threads may fill the cache again during the wait, so it tries until it is sure."""
    while True:
        state.trim()
        with state.lock:
            state.require_open()
            block = allocator.take(nbytes, None, image)
            if block is not None or allocator.limit is None or state.backend.lost:
                return block
            if any(stream.is_captured() for stream in state.streams):  # No wait can free more.
                return None
            state.give_up_spare_memory()
            excess = allocator.reserved + nbytes - allocator.limit
            if not 0 < excess <= min(allocator.leaving, state.deferred_bytes):
                return None


def _finish_releases(state: SessionState) -> None:
    """Another thread may have begun to release what this one has dropped."""
    for record in records_below(state.root):
        is_dropped = record.watch is not None and record.handle() is None
        if isinstance(record, Ordered) and (is_dropped or record.ended is not None):
            release(record)


def out_of_memory(
    state: SessionState, nbytes: int, reason: str, on_host: bool = False
) -> OutOfMemoryError:
    stats = summarize([r for r in records_below(state.root) if (r.kind == "pinned") == on_host])
    lines = [
        f"no room for {show_bytes(nbytes)} ({nbytes:,} bytes): {reason}",
        f"  in use: {show_bytes(stats.bytes)}; exported: {show_bytes(state.exported_bytes())}",
    ]
    lines += [
        f"  {show_bytes(site.bytes):>10} in {site.count:,} {site.kind} made at {site.where}"
        for site in stats.sites[:_LARGEST_HOLDERS]
        if site.bytes
    ]
    if unused := sum(arena.spare_bytes()[1] for arena in list(state.trimmers)):
        lines.append(
            f"  {show_bytes(unused):>10} unused in the slabs of open frames. A buffer cannot "
            "span slabs; an arena with capacity= for a whole round needs only one."
        )
    return OutOfMemoryError("\n".join([*lines, "Release something, or ask for less."]))
