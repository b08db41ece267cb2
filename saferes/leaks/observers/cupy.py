"""CuPy: the blocks that its pools hand out. Its own hooks see one thread only, and cost more."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from saferes.backends.cuda import usage
from saferes.leaks.observers.base import MARK, Observer, Opener
from saferes.leaks.observers.wrapping import WatchedFunction, Wrapped
from saferes.lifetime import sites


class CupyCalls:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def allocated(self, size: int, pointer: Any) -> None:
        observer = self._observer
        if observer.is_on and size:
            memory = pointer.mem
            namespace = getattr(memory, "__dict__", None)
            if namespace is None:
                observer.miss("what CuPy allocates without a pool (add --native)")
            else:
                namespace[MARK] = observer.note("buffer", memory.size, sites.callers())


class CupyObserver(Observer):
    title = "CuPy"
    module = "cupy"

    def install(self, module: Any) -> None:
        memory = module.cuda.memory
        choose, chosen = memory.set_allocator, memory.get_allocator
        choose_for_thread = memory._set_thread_local_allocator

        def set_allocator(allocator: Any = None) -> None:
            choose(self._watched(allocator or memory._malloc))

        def get_allocator() -> Any:
            allocator = chosen()
            return allocator.__wrapped__ if type(allocator) is WatchedFunction else allocator

        own = memory._get_thread_local_allocator()
        choose_for_thread(None)  # It hides the global one.
        set_allocator(chosen())
        choose_for_thread(self._watched(own))
        memory._set_thread_local_allocator = lambda new: choose_for_thread(self._watched(new))
        for home in (memory, module.cuda):
            home.set_allocator, home.get_allocator = set_allocator, get_allocator

    def _watched(self, allocator: Wrapped | None) -> Wrapped | None:
        if allocator is None or type(allocator) is WatchedFunction:
            return allocator
        return WatchedFunction(allocator, None, CupyCalls(self).allocated)

    def is_in_use(self, module: Any) -> bool:
        return usage.has_context() and bool(module.get_default_memory_pool().total_bytes())

    def claims(self) -> list[str]:
        return ["/cupy/cuda/memory."]

    def opener_for(self, cls: type) -> Opener | None:
        is_memory = issubclass(cls, sys.modules["cupy"].cuda.memory.PooledMemory)
        return _open_memory if is_memory else None


def _open_memory(memory: Any) -> Iterator[tuple[str, object]]:
    yield "", getattr(memory, "__dict__", None)
