"""The ownership tree.

Each resource has two halves. Users hold a `Resource`. Its owner holds a `Record`, which has all
that a release needs and no strong reference to the `Resource`. So a resource can go when its last
reference does, and a saved traceback cannot keep a driver object past its scope.
"""

from __future__ import annotations

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from saferes.errors import Error, ReleasedError, UnsupportedError
from saferes.lifetime import sites
from saferes.lifetime.sites import Site

# Where a release began, and the record it began with (None if that was the record itself).
# A string in place of the record is a reason such as DROPPED.
Ending = tuple[Site | None, "Record | str | None"]

DROPPED = "when nothing referred to it any more"
AT_EXIT = "when the program exited"
FORKED = "in the parent process"

FORK_ADVICE = (
    "GPU drivers do not survive fork(). Start workers with "
    'multiprocessing.get_context("spawn"), and open a session in each.'
)


class Tree:
    """What all the records below one root share. A session's tree also knows its device."""

    debug = False

    def __init__(self) -> None:
        # Held only for short steps that neither wait nor run the user's code.
        self.lock: Any = threading.RLock()
        # Records that enter their children late, and must do so before any total falls.
        self.uncharged: dict[Record, None] = {}

    def wait_for_work(self) -> None:
        """Block until the work queued so far has finished."""

    def entered(self) -> AbstractContextManager[object]:
        """A block in which foreign code finds this tree's device current."""
        return contextlib.nullcontext()

    def after_release(self) -> None:
        """Runs outside the lock once a release has finished."""

    def free_device_bytes(self) -> tuple[str, int] | None:
        """A label for the device and its free memory, where the driver tells it."""
        return None


class Watch(weakref.ref[Any]):
    """Queues its record when the watched object dies. No Python code runs in the finalizer."""

    __slots__ = ("record",)
    record: Record


dropped: collections.deque[Watch | Record] = collections.deque()


class Record:
    """One owned thing. Subclasses override the three steps of a release.

    Defaults live on the class, so that a hot path sets only what differs.
    """

    kind = ""  # Records without a kind are internal, and are not counted.
    name: str | None = None
    nbytes = 0
    cached = False  # Kept for reuse, so no leak.
    immovable = ""  # Why `move_to` is refused, if it is.
    made: Site
    stack: tuple[Site, ...] = ()
    tree: Tree
    ended: Ending | None = None
    owner: Record | None = None
    parent: Record | None = None  # What it depends on, once `move_to` gave it another owner.
    children: dict[Record, None] | None = None
    account: Account | None = None  # Where its bytes are charged.
    watch: Watch | None = None

    def expire(self) -> None:
        """Step 1, under the lock: refuse further use."""

    def settle(self) -> None:
        """Step 2, before the children go and outside the lock: wait, if there is no other way."""

    def dispose(self) -> None:
        """Step 3, outside the lock: give the thing back.

        It must not wait, and must be safe to run again, also from another thread.
        """

    def spare_bytes(self) -> tuple[int, int, int]:
        """The pending, cached and exported bytes that this record holds."""
        return 0, 0, 0

    def charge_late(self) -> None:
        """Bring the children and the account up to date. Only for members of `Tree.uncharged`."""

    def detail(self) -> str:
        return ""

    def describe(self) -> str:
        name = f" {self.name!r}" if self.name is not None else ""
        detail = self.detail()
        return f"{self.kind or 'resource'}{name}" + (f" ({detail})" if detail else "")

    def require_live(self) -> None:
        if self.ended is not None:
            raise self.released_error()

    def released_error(self) -> Error:
        site, cause = self.ended or (None, None)
        if cause == FORKED:
            return UnsupportedError(
                f"{self.describe()} belongs to the parent of this forked process. {FORK_ADVICE}"
            )
        how = [sites.show(site)] if site else []
        advice = "Use it before that line, or make a new one."
        if isinstance(cause, str):
            how.append(cause)
        elif isinstance(cause, Account):
            how.append(f"when its {cause.kind} ended")
            advice = cause.advice
        elif cause is not None:
            how.append(f"with its {cause.describe()}")
        return ReleasedError(
            f"{self.describe()} was already released\n"
            f"  made at      {sites.show(self.made)}\n"
            f"  released at  {', '.join(how)}\n{advice}"
        )

    def release_when_dropped(self, holder: object) -> None:
        """Queue this record's release for when `holder` is collected."""
        watch = Watch(holder, dropped.append)
        watch.record = self
        self.watch = watch

    def handle(self) -> Any:
        """The holder given to `release_when_dropped`, while it lives."""
        watch = self.watch
        return None if watch is None else watch()

    def outlives(self, other: Record) -> bool:
        """Whether `other` is this record or is owned by it, however indirectly."""
        node: Record | None = other
        while node is not None and node is not self:
            node = node.owner
        return node is self


class Account(Record):
    """The record of a scope: it keeps the totals that outlast its children."""

    advice = "To keep it, make it from an outer scope, or move_to() one."
    children: dict[Record, None]
    # The interpreter is slow on attributes that have a default on the class.
    __slots__ = ("account", "children", "created", "ended", "held", "owner", "peak")

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.children = {}
        self.owner = self.account = self.ended = None
        self.held = self.peak = 0
        # Made here, or in inner scopes that have ended.
        self.created: dict[str, int] = {}

    def charge(self, nbytes: int) -> None:
        account: Account | None = self
        while account is not None:
            account.held = held = account.held + nbytes
            if held > account.peak:
                account.peak = held
            account = account.account


# Its children are the sessions, the owners, and what was made outside any scope.
PROCESS = Account("process")
PROCESS.tree = Tree()
PROCESS.made = sites.caller()


def attach(record: Record, owner: Record, name: str | None = None) -> None:
    """Put `record` under `owner`, and count it with the user's line.

    Attach first and acquire second: whatever interrupts the acquisition, the owner finds it.
    A root sets its own `tree` beforehand.
    """
    tree = owner.tree
    if owner is not PROCESS or not hasattr(record, "tree"):
        record.tree = tree
    record.made = sites.caller()
    if name is not None:
        record.name = str(name)
    if tree.debug:
        record.stack = sites.callers()
    account = owner if isinstance(owner, Account) else owner.account
    with tree.lock:
        if owner.ended is not None:
            raise owner.released_error()
        if account in tree.uncharged:
            account.charge_late()
        if owner.children is None:
            owner.children = {}
        record.owner = owner
        record.account = account
        owner.children[record] = None
        if account is not None:
            if kind := record.kind:
                account.created[kind] = account.created.get(kind, 0) + 1
            if record.nbytes:
                account.charge(record.nbytes)


def depend(record: Record, parent: Record) -> None:
    """Release `record` before `parent`, if its owner has not done so by then."""
    with record.tree.lock:
        parent.require_live()
        if parent.children is None:
            parent.children = {}
        parent.children[record] = None
        record.parent = parent


def detach(record: Record) -> None:
    """Take `record` out of the tree. The caller holds the lock."""
    owner, account = record.owner, record.account
    if owner is None:
        return
    if account is not None:
        if record.nbytes:
            for late in record.tree.uncharged:
                late.charge_late()
            account.charge(-record.nbytes)
        if isinstance(record, Account):
            for kind, count in record.created.items():
                account.created[kind] = account.created.get(kind, 0) + count
    if record.parent is not None and record.parent.children:
        record.parent.children.pop(record, None)
    if owner.children:
        owner.children.pop(record, None)
    record.owner = record.parent = record.account = record.watch = None


def reparent(record: Record, owner: Account) -> None:
    """Make `owner` the owner of `record`. The caller holds the lock."""
    previous = record.owner
    if previous is owner or previous is None:
        return
    owner.children[record] = None
    record.owner = owner
    if not isinstance(previous, Account):
        record.parent = previous
    elif previous.children:
        previous.children.pop(record, None)
    _recharge(record, owner)


def _recharge(record: Record, account: Account) -> None:
    """Charge `record`, and what it owns without a scope between, to `account`."""
    carried = record.held if isinstance(record, Account) else record.nbytes
    if record.account is not None:
        record.account.charge(-carried)
    record.account = account
    account.charge(carried)
    if record.children and not isinstance(record, Account):
        for child in list(record.children):
            if child.owner is record:
                _recharge(child, account)


def call_once(release: Callable[[Any], Any], slot: list[Any]) -> list[Any]:
    """Empty the one-item `slot` into `release`, and give the result in a list.

    Both happen within one C call, so neither Ctrl-C nor another thread can come between them.
    """
    return list(map(release, map(list.pop, filter(None, (slot,)))))
