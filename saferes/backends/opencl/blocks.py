"""Choosing work-group sizes on CPU devices."""

from __future__ import annotations

_SIZES_LEFT_TO_THE_DRIVER = 2
_BLOCKS = (64, 8, 1)


class CpuBlocks:
    """PoCL compiles a kernel again for each new work-group size, which takes tenths of a second.

    Its own choice is best for a size that repeats. A kernel whose size keeps changing gets one of
    a few blocks instead.
    """

    def __init__(self) -> None:
        self._seen: set[tuple[int, ...]] = set()

    def choose(self, threads: tuple[int, ...]) -> tuple[int, ...] | None:
        if len(self._seen) < _SIZES_LEFT_TO_THE_DRIVER:
            self._seen.add(threads)
        if threads in self._seen:
            return None
        width = next(block for block in _BLOCKS if threads[0] % block == 0)
        return (width, 1, 1)[: len(threads)]
