"""The ownership tree.

Each resource has two halves. Users hold a `Resource`. Its owner holds a `Record`, which has all
that a release needs and no strong reference to the `Resource`. So a resource can go when its last
reference does, and a saved traceback cannot keep a driver object past its scope.
"""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from saferes.errors import Error, ReleasedError, UnsupportedError
from saferes.lifetime import sites
from saferes.lifetime.sites import Site
from saferes.native.lock import Lock
from saferes.native.zeroed import Zeroed

# Where a release began, and the record it began with (None if that was the record itself).
# A string in place of the record is a reason such as DROPPED.
Ending = tuple[Site | None, "Record | str | None"]

DROPPED = "when nothing referred to it any more"
AT_EXIT = "when the program exited"
FORKED = "in the parent process"

FORK_ADVICE = (
    "GPU drivers do not survive fork(). Start workers with "
    'multiprocessing.get_context("spawn"), and let each open its own device.'
)


class Tree(Zeroed):
    """What all the records below one root share. A session's tree also knows its device."""

    lock: Lock  # Held only for short steps that neither wait nor run the user's code.

    def __init__(self) -> None:
        self.lock = Lock()

    def busy_here(self) -> bool:
        """Whether this thread is in the middle of a step that a release must not come into."""
        return self.lock.held_here()

    def keeps_stacks(self) -> bool:
        """Whether it does so even while no leak check wants them."""
        return False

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


# Releases that are due, and that could not be carried out where they were asked for.
dropped: collections.deque[Watch | Record] = collections.deque()
_queue_release = dropped.append
_NO_MEMBERS: list[Record] = []  # Shared, so nothing may be added to what `members` gives.


class Record(Zeroed):
    """One owned thing. Subclasses override the three steps of a release.

    The fields without a value here are C fields, which a subclass must not give one in its body.
    """

    kind = ""  # Records without a kind are internal, and are not counted.
    cached = False  # Kept for reuse, so no leak.
    self_releasing = False  # Python or a library frees it, so being live at exit is no leak.
    immovable = ""  # Why `move_to` is refused, if it is.
    name: str | None
    nbytes: int
    made: Site
    stack: tuple[Site, ...] | None
    tree: Tree
    ended: Ending | None
    owner: Record | None
    parent: Record | None  # What it depends on, once `move_to` gave it another owner.
    children: dict[Record, None] | None
    account: Account | None  # Where its bytes are charged.
    watch: Watch | None

    def members(self) -> list[Record]:
        """Its children as they are now, oldest first."""
        return list(self.children) if self.children else _NO_MEMBERS

    def bequeath(self) -> None:
        """Under the lock, when it was dropped with children: pass on those that should stay."""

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
            advice = self.how_to_outlive(cause)
        elif cause is not None:
            how.append(f"with its {cause.describe()}")
        return ReleasedError(
            f"{self.describe()} was already released\n"
            f"  made at      {sites.show(self.made)}\n"
            f"  released at  {', '.join(how)}\n{advice}"
        )

    def how_to_outlive(self, scope: Account) -> str:
        return scope.advice

    def release_when_dropped(self, holder: object) -> None:
        """Queue this record's release for when `holder` is collected."""
        watch = Watch(holder, _queue_release)
        watch.record = self
        self.watch = watch

    def handle(self) -> Any:
        """What the program holds of it, while that lives: as a rule, the watched object."""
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
    kind: str
    children: dict[Record, None]
    held: int
    peak: int
    before_end: Callable[[], object] | None  # It runs before any of the children goes.
    _first_kind: str | None  # Most frames make one kind of thing, and so need no dict.
    _first_count: int
    _other_counts: dict[str, int] | None

    def __init__(self, kind: str) -> None:
        self.set_up(kind)

    def set_up(self, kind: str) -> None:
        self.kind = kind
        self.children = {}

    def charge(self, nbytes: int) -> None:
        account: Account | None = self
        while account is not None:
            account.held += nbytes
            if account.held > account.peak:
                account.peak = account.held
            account = account.account

    def count(self, kind: str, number: int) -> None:
        if self._first_kind is None:
            self._first_kind = kind
        if kind is self._first_kind or kind == self._first_kind:
            self._first_count += number
        elif self._other_counts is None:
            self._other_counts = {kind: number}
        else:
            self._other_counts[kind] = self._other_counts.get(kind, 0) + number

    def count_into(self, heir: Account) -> None:
        if self._first_kind is not None:
            heir.count(self._first_kind, self._first_count)
        if self._other_counts is not None:
            for kind, number in list(self._other_counts.items()):
                heir.count(kind, number)

    def created(self) -> collections.Counter[str]:
        """What was made here, or in inner scopes that have ended."""
        first = {} if self._first_kind is None else {self._first_kind: self._first_count}
        return collections.Counter(first | (self._other_counts or {}))

    def settle(self) -> None:
        if self.before_end is not None:
            self.before_end()


# Its children are the sessions, the owners, and what was made outside any scope.
PROCESS = Account("process")
PROCESS.tree = Tree()
PROCESS.made = sites.caller()


def attach(record: Record, owner: Record, name: str | None = None) -> None:
    """Put `record` under `owner`, and count it with the user's line.

    Attach first and acquire second: whatever interrupts the acquisition, the owner finds it.
    A root sets its own `tree` beforehand. This only adds, so it is right inside any other step.
    """
    tree = owner.tree
    if owner is not PROCESS or record.tree is None:
        record.tree = tree
    record.made = sites.caller()
    if name is not None:
        record.name = str(name)
    if sites.stacks_wanted() or tree.keeps_stacks():
        record.stack = sites.callers()
    if tree.lock.held_here():
        _link(record, owner)
        return
    tree.lock.enter()
    try:
        _link(record, owner)
    finally:
        tree.lock.leave()


def _link(record: Record, owner: Record) -> None:
    owner.require_live()
    account = owner if isinstance(owner, Account) else owner.account
    if owner.children is None:
        owner.children = {}
    record.owner = owner
    record.account = account
    owner.children[record] = None
    if account is not None:
        if kind := record.kind:
            account.count(kind, 1)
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
            account.charge(-record.nbytes)
        if isinstance(record, Account):
            ending = record
            ending.count_into(account)
    if record.parent is not None and record.parent.children is not None:
        record.parent.children.pop(record, None)
    if owner.children is not None:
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


def _recharge(moved: Record, account: Account) -> None:
    """Charge `moved`, and what it owns without a scope between, to `account`."""
    pending = [moved]
    for record in pending:
        carried = record.held if isinstance(record, Account) else record.nbytes
        if record.account is not None:
            record.account.charge(-carried)
        record.account = account
        account.charge(carried)
        if not isinstance(record, Account):
            pending += [child for child in record.members() if child.owner is record]


def hand_children_up(record: Record) -> None:
    """Make its children depend on what `record` depends on. The caller holds the lock."""
    owner, parent = record.owner, record.parent
    above = parent or owner
    if owner is None or above is None or owner.ended is not None or above.ended is not None:
        return
    assert owner.children is not None and above.children is not None
    for child in record.members():
        above.children[child] = None
        if child.owner is record:
            owner.children[child] = None
            child.owner, child.parent = owner, parent
        else:
            child.parent = above


def call_once(release: Callable[[Any], Any], slot: list[Any]) -> list[Any]:
    """Empty the one-item `slot` into `release`, and give the result in a list.

    Both happen within one C call, so neither Ctrl-C nor another thread can come between them.
    """
    return list(map(release, map(list.pop, filter(None, (slot,)))))
