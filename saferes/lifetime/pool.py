"""Reuse of foreign objects that are slow to make."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

from saferes.errors import ArgumentError
from saferes.lifetime.current import activated
from saferes.lifetime.handle import Adopted
from saferes.lifetime.record import Record, attach, call_once
from saferes.lifetime.release import abandon, release
from saferes.lifetime.resource import Resource

T = TypeVar("T")

_RECHECK_SECONDS = 0.002


class _Pooled(Adopted):
    key: tuple[Hashable, ...]
    borrower: int | None = None


class PoolRecord(Record):
    kind = "pool"

    def __init__(self, item_kind: str) -> None:
        self.item_kind = item_kind

    def detail(self) -> str:
        return f"of {self.item_kind}"


class Pool(Resource, Generic[T]):
    """Lends objects by key, and keeps up to `max_idle` of them for the next lease."""

    def __init__(
        self,
        record: PoolRecord,
        create: Callable[..., T],
        release: Callable[[T], object],
        max_idle: int,
        max_live: int | None,
    ) -> None:
        self._record = record
        self._kind = record.item_kind
        self._create = create
        self._release = release
        self._max_idle = max_idle
        self._max_live = max_live
        self._returned = threading.Event()

    @contextlib.contextmanager
    def lease(self, *key: Hashable) -> Iterator[T]:
        """Lend an idle object that `create(*key)` made, or a new one.

        At `max_live` it waits for another lease to end. If the block raises, the object is
        released, since its state is unknown.
        """
        item = self._take(key)
        try:
            value: T = item.slot[0]
            yield value
        except BaseException as error:
            release(item, error)
            raise
        else:
            self._give_back(item)
        finally:
            self._returned.set()

    def _items(self) -> list[_Pooled]:
        """Least recently returned first."""
        return [item for item in list(self._record.children or ()) if isinstance(item, _Pooled)]

    def _idle(self) -> list[_Pooled]:
        return [item for item in self._items() if item.cached and item.ended is None]

    def _take(self, key: tuple[Hashable, ...]) -> _Pooled:
        try:
            hash(key)
        except TypeError as error:
            raise ArgumentError(f"the key of a lease must be hashable: {error}") from None
        me = threading.get_ident()
        while True:
            self._returned.clear()
            matching = [item for item in self._idle() if item.key == key]
            with self._record.tree.lock:
                self._record.require_live()
                for item in reversed(matching):
                    if item.cached and item.ended is None:
                        item.cached, item.borrower = False, me
                        return item
                items, idle = self._items(), self._idle()
                if self._max_live is None or len(items) < self._max_live:
                    item = _Pooled(self._kind, self._release)
                    item.key, item.borrower = key, me
                    attach(item, self._record)
                    break
                if idle:
                    idle[0].cached = False
                elif all(item.borrower == me for item in items):
                    raise ArgumentError(
                        f"this thread holds all {self._max_live} leases that max_live allows, "
                        "so another would wait for ever; end one first, or raise max_live"
                    )
            if idle:
                release(idle[0])
            else:
                self._returned.wait(_RECHECK_SECONDS)
        self._fill(item)
        return item

    def _fill(self, item: _Pooled) -> None:
        try:
            with item.releasing:
                item.require_live()
                assert item.account is not None
                with activated(item.account):
                    item.slot.extend(itertools.starmap(self._create, [item.key]))
                    if item.owner is None:  # `create` itself ended the pool.
                        call_once(self._release, item.slot)
                item.require_live()
        except BaseException as error:
            abandon(item, error)
            raise

    def _give_back(self, item: _Pooled) -> None:
        with self._record.tree.lock:
            children = self._record.children
            if item.ended is not None or children is None:
                return
            children[item] = children.pop(item)
            item.cached, item.borrower = True, None
            idle = self._idle()
            surplus = idle[: max(0, len(idle) - self._max_idle)]
            for old in surplus:
                old.cached = False
        for old in surplus:
            release(old)
