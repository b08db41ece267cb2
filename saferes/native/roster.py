"""A list of marks that each leave it as they die."""

from __future__ import annotations

import weakref
from typing import Any


class Mark:
    """Kept by an object alone, so that it lives just as long."""

    def __init__(self, kind: str, nbytes: int, stack: tuple[Any, ...]) -> None:
        self.kind, self.nbytes, self.stack = kind, nbytes, stack
        self.cached = False
        self.record: Any = None


class Roster:
    def __init__(self) -> None:
        self.peak = 0  # Of the bytes of its marks.
        self._held = 0
        self._live: dict[weakref.ref[Mark], int] = {}
        self._dead: list[weakref.ref[Mark]] = []

    def add(self, kind: str, nbytes: int, stack: tuple[Any, ...]) -> Mark:
        dead = self._dead[:]
        del self._dead[: len(dead)]
        mark = Mark(kind, nbytes, stack)
        self._held += nbytes - sum(self._live.pop(reference, 0) for reference in dead)
        self._live[weakref.ref(mark, self._dead.append)] = nbytes
        self.peak = max(self.peak, self._held)
        return mark

    def marks(self) -> list[Mark]:
        return [mark for reference in list(self._live) if (mark := reference()) is not None]
