"""A backend's own list of its driver objects.

An entry exists before its object does, and the driver's result lands in it within the C call that
creates the object. So whatever interrupts an acquisition, closing the backend finds the object.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection
from typing import Any


class Owned:
    __slots__ = ("destroy", "slot", "watch")

    def __init__(self, destroy: str) -> None:
        self.destroy = destroy  # The name of the driver's call.
        self.slot: list[Any] = []
        self.watch: _Watch | None = None


class _Watch(weakref.ref[Any]):
    __slots__ = ("owned",)
    owned: Owned


class Registry:
    def __init__(self, destroy: Callable[[Owned], None]) -> None:
        """`destroy` empties an entry's slot, or raises and leaves it full."""
        self._destroy = destroy
        self._entries: dict[Owned, None] = {}

    def new(self, destroy: str) -> Owned:
        owned = Owned(destroy)
        self._entries[owned] = None
        return owned

    def free(self, owned: Owned) -> None:
        self._destroy(owned)
        self._entries.pop(owned, None)
        owned.watch = None

    def free_all(self, keep: Collection[Owned] = ()) -> None:
        """Newest first. A release that fails is tried once more, and its error raised last."""
        failures = []
        for owned in reversed(list(self._entries)):
            for _ in range(0 if owned in keep else 2):
                try:
                    self.free(owned)
                    break
                except Exception as error:
                    failures.append(error)
        if failures:
            raise failures[0]


class Spent(list[_Watch]):
    """The entries whose holders have been collected. No Python code runs in the finalizer."""

    def expect(self, owned: Owned, holder: object) -> None:
        watch = _Watch(holder, self.append)
        watch.owned = owned
        owned.watch = watch
