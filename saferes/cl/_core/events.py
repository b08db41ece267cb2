"""Counting events.

pyopencl's `Event` takes no attributes, subclass or weak reference, so nothing tells when one
dies. A log keeps each event and lets go once its own reference is the last. An event gets a record
only if it is in use when somebody reads the ledger.
"""

from __future__ import annotations

import os
from sys import getrefcount
from types import CodeType
from typing import Any

import pyopencl

from saferes.cl._core import holds
from saferes.cl._core.cpython import UNUSED
from saferes.lifetime.record import Record, dropped
from saferes.lifetime.release import release_dropped
from saferes.lifetime.sites import Site

_LEAST_INTERVAL = 32

# An event, where it was made, and the stack if the scope keeps them.
LoggedEvent = tuple[pyopencl.Event, CodeType, int, tuple[Site, ...]]


class LoggedEventRecord(Record):
    kind = "event"
    self_releasing = True
    event: pyopencl.Event
    in_array = False  # In the short list of recent events that each `Array` keeps.

    def handle(self) -> pyopencl.Event | None:
        return getattr(self, "event", None)


class EventLog(Record):
    """The events of one scope. Asking for its `members` brings them up to date."""

    def __init__(self) -> None:
        # `add` writes these without a lock.
        self.newest: LoggedEvent | None = None
        self.earlier: list[LoggedEvent] = []
        self.uncounted = 0
        self.user_code: CodeType | None = None  # Code known to be the program's own.

        self.interval = _LEAST_INTERVAL
        self.in_arrays: set[int] = set()
        self.records: dict[LoggedEventRecord, None] = {}
        self._pid = os.getpid()

    def add(self, entry: LoggedEvent) -> None:
        # No call comes between reading and writing each of these, so no other thread does.
        previous, self.newest = self.newest, entry
        self.uncounted += 1
        if self.in_arrays:  # It may have the address of one that has gone.
            self.in_arrays.discard(id(entry[0]))
        if previous is not None and getrefcount(previous[0]) > UNUSED:
            self.earlier.append(previous)
        if (self.earlier or self.records or dropped) and self.uncounted > self.interval:
            self.sweep()
            release_dropped()

    def members(self) -> list[Record]:
        if self._pid == os.getpid():
            holds.reap()
            self.sweep(make_records=True)
        return list(self.records)

    def is_short(self) -> bool:
        return len(self.earlier) + len(self.records) <= _LEAST_INTERVAL + 2 * self.uncounted

    def sweep(self, make_records: bool = False) -> None:
        """Bring the count up to date, and let go of the events that nobody else has."""
        with self.tree.lock:
            count, self.uncounted = self.uncounted, 0
            if count and (account := self.account) is not None:
                account.count("event", count)
            newest, self.newest = self.newest, None
            earlier = self.earlier
            if newest is not None:
                earlier.append(newest)
                del newest  # It would count as a user of its event.
            entries = earlier[:]
            del earlier[: len(entries)]  # Another thread may be appending.
            entries = [entry for entry in entries if getrefcount(entry[0]) > UNUSED]
            if self.in_arrays:
                self.in_arrays &= {id(entry[0]) for entry in entries}
            if make_records:
                while entries:
                    self._make_record(entries.pop())
            earlier += entries
            for record in list(self.records):
                self._check(record)
            self.interval = max(_LEAST_INTERVAL, len(earlier) + len(self.records))

    def _make_record(self, entry: LoggedEvent) -> None:
        record = LoggedEventRecord()
        record.event, record.made, record.stack = entry[0], entry[1:3], entry[3]
        record.in_array = id(entry[0]) in self.in_arrays
        self._take(record)

    def _take(self, record: LoggedEventRecord) -> None:
        record.owner, record.account, record.tree = self, self.account, self.tree
        self.records[record] = None

    def _check(self, record: LoggedEventRecord) -> None:
        if record.owner is self:
            users = getrefcount(record.event) - UNUSED
            if id(record.event) in holds.holds:
                users -= holds.REFERENCES
            record.cached = record.in_array and users == 1
            if users <= 0:
                record.owner = record.account = None
                del self.records[record], record.event

    def hand_over(self, heir: EventLog) -> None:
        with self.tree.lock:
            survivors, self.records = self.records, {}
        with heir.tree.lock:
            for record in survivors:
                heir._take(record)
            # A loop of scopes may never count an event in the heir itself.
            heir.interval -= len(survivors) // 2 + 1
            if heir.interval <= 0:
                heir.sweep()


def sweep_after_collection(ledgers: dict[Any, Any], phase: str, info: dict[str, int]) -> None:
    """A full garbage collection frees dropped events too, even if no further call comes.

    This is in a compiled module because Python code here would get any Ctrl-C that came during a
    collection, and the collector would discard it.
    """
    if phase == "stop" and info["generation"] == 2:
        for ledger in list(ledgers.values()):
            lock = ledger.tree.lock
            if lock.try_enter():
                try:
                    ledger.log.sweep()
                finally:
                    lock.leave()
