"""Tells a bounded container that is still filling from a leak. Their growth looks the same."""

from __future__ import annotations

import collections
import functools
import gc
import queue
import types
from collections.abc import Iterable
from typing import Any

from saferes.lifetime.record import Record

_DEPTH = 6  # Far enough for the buffer of an array in an object in a tuple.
_LRU_CACHE = type(functools.lru_cache(len))
# Everything can be reached through these.
_NOT_FOLLOWED = (type, types.ModuleType, types.FunctionType, types.FrameType, Record)


def _has_room(candidate: Any) -> bool:
    kind = type(candidate)  # isinstance() would run the code of lazy proxies.
    if issubclass(kind, collections.deque):
        return candidate.maxlen is not None and len(candidate) < candidate.maxlen
    if kind is queue.Queue:
        return 0 < len(getattr(candidate, "queue", ())) < candidate.maxsize
    if kind is _LRU_CACHE:
        info = candidate.cache_info()
        return info.maxsize is not None and info.currsize < info.maxsize
    return False


def waiting_for_eviction(records: Iterable[Record]) -> list[Record]:
    """Those of `records` that are held by a `deque`, `Queue` or `lru_cache` below its limit."""
    reached: dict[int, object] = {}
    layer = list(filter(_has_room, gc.get_objects()))
    for _ in range(_DEPTH):
        fresh = {id(item): item for item in gc.get_referents(*layer) if id(item) not in reached}
        reached.update(fresh)
        layer = [item for item in fresh.values() if not issubclass(type(item), _NOT_FOLLOWED)]
    return [r for r in records if id(r) in reached or id(_holder(r)) in reached]


def _holder(record: Record) -> object:
    """What the program holds. pyopencl's events take no weak reference, so the record has them."""
    holder = record.watch() if record.watch is not None else getattr(record, "event", None)
    return record if holder is None else holder
