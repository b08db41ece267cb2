"""What the observers share: records for objects that saferes does not own."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from saferes.lifetime import sites
from saferes.lifetime.record import Account, Record
from saferes.lifetime.sites import Stack
from saferes.native.roster import Mark, Roster

# What an object keeps alive, each with its spelling in a path, if it has one.
Opener = Callable[[Any], Iterable[tuple[str, object]]]
UNREAD = object()  # An opener gives this in place of what it cannot read safely just now.

MARK = "_saferes_mark"
blind_spot_listeners: list[Callable[[], object]] = []


class ObservedRecord(Record):
    self_releasing = True
    kind: str
    cached: bool


class Observer(Account):
    """Counts what one library makes. It frees nothing, and keeps none of the program's objects."""

    title = ""
    module = ""  # It is installed once this has been imported.
    needs_importer = False  # Whether it is in use only if the program's own code imports it.
    is_on: bool
    blind_spot: object  # What it has found that it cannot see, in words.

    def __init__(self) -> None:
        self.set_up("")
        self.roster = Roster()

    def install(self, module: Any) -> None:
        """Patch the library. This happens once, and stays."""

    def miss(self, what: str) -> None:
        """Note something that it cannot see. It then makes no `claims`."""
        if not self.blind_spot:
            self.blind_spot = what
            for listener in blind_spot_listeners:
                listener()

    def switch(self, on: bool) -> None:
        self.is_on = on

    def is_in_use(self, module: Any) -> bool:
        """Whether the program uses the library on a device. It must not start a driver."""
        return True

    def made_unseen(self) -> int:
        """How much the library has made without a call to `note`."""
        return 0

    def opener_for(self, cls: type) -> Opener | None:
        """For a class whose references the garbage collector cannot list."""
        return None

    def holding_still(self) -> AbstractContextManager[object]:
        """A block in which its openers are safe, whatever other threads do."""
        return nullcontext()

    def claims(self) -> list[str]:
        """Parts of the paths of the C libraries whose allocations this already counts."""
        return []

    def new_record(self, kind: str, nbytes: int, stack: Stack) -> ObservedRecord:
        record = ObservedRecord.__new__(ObservedRecord)
        record.kind, record.nbytes, record.stack = kind, nbytes, stack
        record.made = stack[-1] if stack else sites.NO_LINE
        record.owner, record.tree = self, self.tree
        return record

    def note(self, kind: str, nbytes: int, stack: Stack) -> Mark:
        """Count what has just been made, for as long as the mark lives.

        Most things die before anybody reads the ledger, so they get their records only then.
        """
        self.count(kind, 1)
        return self.roster.add(kind, nbytes, stack)

    def members(self) -> list[Record]:
        records: list[Record] = []
        for mark in self.roster.marks():
            if mark.record is None:
                mark.record = self.new_record(mark.kind, mark.nbytes, mark.stack)
                mark.record.watch = weakref.ref(mark)
            mark.record.cached = mark.cached
            records.append(mark.record)
        return records

    def forget_parent(self) -> None:
        """In a forked child."""
        self.roster = Roster()
