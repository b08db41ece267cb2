"""Ownership of foreign objects."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from saferes.errors import ArgumentError
from saferes.lifetime.current import activated
from saferes.lifetime.record import Record, call_once
from saferes.lifetime.resource import Resource

T = TypeVar("T")


def check_callback(role: str, callback: object) -> None:
    if not callable(callback):
        raise ArgumentError(f"{role} must be callable, not {type(callback).__name__}")


def check_kind(kind: object) -> None:
    if not isinstance(kind, str) or not kind:
        raise ArgumentError(f'kind must be a word to count it under, like "decoder", not {kind!r}')


class Adopted(Record):
    def __init__(self, kind: str, release: Callable[[Any], object], nbytes: int = 0) -> None:
        self.kind = kind
        self.nbytes = nbytes
        self.release = release
        self.slot: list[Any] = []
        # Makes an owner that ends in another thread outlast a callback that is still running.
        self.releasing = threading.RLock()

    def settle(self) -> None:
        # Nothing says which work uses a foreign object, so all of it must be over.
        if self.slot:
            self.tree.wait_for_work()

    def dispose(self) -> None:
        with self.releasing:
            if self.slot and self.account is not None:
                with activated(self.account):
                    call_once(self.release, self.slot)


class Handle(Resource, Generic[T]):
    """Owns a foreign object. It stays until it is released, even if nothing refers to it."""

    _record: Adopted

    def __init__(self, record: Adopted) -> None:
        self._record = record

    @property
    def value(self) -> T:
        held: list[T] = self._record.slot[:]
        self._record.require_live()
        return held[0]
