"""A scope that has no device."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from saferes.errors import ArgumentError
from saferes.lifetime import current
from saferes.lifetime.handle import Adopted, Handle, check_callback, check_kind
from saferes.lifetime.ledger import take_stats
from saferes.lifetime.pool import Pool, PoolRecord
from saferes.lifetime.record import PROCESS, Account, Tree, attach
from saferes.lifetime.resource import Resource
from saferes.lifetime.stats import Stats
from saferes.native.holder import Holder

T = TypeVar("T")

_MAX_ADOPTED_BYTES = 1 << 56  # Totals are 64-bit numbers.


def whole_number(role: str, value: Any, least: int = 0) -> int:
    """`value` as an int of at least `least`, or an `ArgumentError` that names `role`."""
    try:
        if not isinstance(value, bool) and (number := operator.index(value)) >= least:
            return number
    except TypeError:
        pass
    advice = "; pass an int" if isinstance(value, float) else ""
    raise ArgumentError(f"{role} must be a whole number of at least {least}, not {value!r}{advice}")


class Owner(Holder, Resource):
    """Releases what it owns when it ends: dependents first, otherwise newest first."""

    _record: Account

    def __init__(self, record: Account) -> None:
        self._record = record

    def __enter__(self) -> Self:
        current.enter(self._record)
        return self

    @contextlib.contextmanager
    def activate(self) -> Iterator[Self]:
        """A block with this scope, and its CUDA context, current in this thread.

        The scope goes on after the block.
        """
        self._record.require_live()
        with current.activated(self._record):
            yield self

    def scope(self, *, name: str | None = None) -> Owner:
        """A child that ends no later than this one."""
        record = Account("scope")
        attach(record, self._record, name)
        return Owner(record)

    def adopt(
        self,
        value: T,
        release: Callable[[T], object],
        *,
        kind: str,
        nbytes: int = 0,
        name: str | None = None,
    ) -> Handle[T]:
        """Own `value`: `release(value)` runs once, after the device's queued work.

        If this call raises, `value` is still the caller's.
        """
        check_callback("release", release)
        check_kind(kind)
        if (nbytes := whole_number("nbytes", nbytes)) > _MAX_ADOPTED_BYTES:
            raise ArgumentError(f"nbytes is the size of the object in bytes, not {nbytes:,}")
        record = Adopted(kind, release, nbytes)
        record.slot.append(value)
        attach(record, self._record, name)
        return Handle(record)

    def pool(
        self,
        create: Callable[..., T],
        release: Callable[[T], object],
        *,
        kind: str,
        max_idle: int = 4,
        max_live: int | None = None,
        name: str | None = None,
    ) -> Pool[T]:
        """A pool whose `lease(*key)` reuses what `create(*key)` made."""
        check_callback("create", create)
        check_callback("release", release)
        check_kind(kind)
        max_idle = whole_number("max_idle", max_idle)
        if max_live is not None:
            max_live = whole_number("max_live", max_live, least=1)
        record = PoolRecord(kind)
        attach(record, self._record, name)
        return Pool(record, create, release, max_idle, max_live)

    def stats(self) -> Stats:
        """What this scope and its children hold and have made. It also works after the end."""
        return take_stats(self._record)


class OwnerRecord(Account):
    advice = "Use it inside the owner's block, or make it from an owner that lives longer."


def owner(*, name: str | None = None) -> Owner:
    """A root scope without a device, for the drop-in modules, `adopt` and `pool`."""
    record = OwnerRecord("owner")
    record.tree = Tree()
    attach(record, PROCESS, name)
    return Owner(record)
