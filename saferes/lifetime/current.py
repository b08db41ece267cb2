"""The innermost `with` scope of this thread or task."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from saferes.lifetime.record import PROCESS, Account

# A chain of [account, outer link]. Generators leave their blocks out of order and in other
# contexts, so leaving blanks the link instead of restoring an older value.
Link = list[Any]
_innermost: ContextVar[Link | None] = ContextVar("saferes_scope", default=None)


def enter(account: Account) -> Link:
    """Make `account` current until the caller sets item 0 of the result to None."""
    outer = _innermost.get()
    while outer is not None and (outer[0] is None or outer[0].ended is not None):
        outer = outer[1]
    link = [account, outer]
    _innermost.set(link)
    return link


def current_account() -> Account:
    """The innermost open scope, or `PROCESS` outside any."""
    link = _innermost.get()
    while link is not None:
        account: Account | None = link[0]
        if account is not None and account.ended is None:
            return account
        link = link[1]
    return PROCESS


@contextlib.contextmanager
def activated(account: Account) -> Iterator[None]:
    """A block with `account` and its device current."""
    link = enter(account)
    try:
        with account.tree.entered():
            yield
    finally:
        link[0] = None
