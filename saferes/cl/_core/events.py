"""Counting events.

pyopencl's `Event` takes no attributes, subclass or weak reference, so nothing tells when one
dies. A log keeps each event and lets go once its own reference is the last. Most events are
dropped at once and never get a record. Every launch comes through here, so it is tight.
"""

from __future__ import annotations

import collections
import os
from sys import getrefcount
from types import CodeType

import pyopencl

from saferes.cl._core import holds
from saferes.lifetime.record import Record
from saferes.lifetime.sites import Site

YOUNG_LIMIT = 16
_UNUSED = 2  # The log's reference, and the argument of getrefcount.

# An event, where it was made, and the stack if the scope keeps them.
Entry = tuple[pyopencl.Event, CodeType, int, tuple[Site, ...]]


class EventRecord(Record):
    kind = "event"
    self_releasing = True
    event: pyopencl.Event
    in_array = False  # In the short list of recent events that each `Array` keeps.


class EventLog(Record):
    """The events of one scope. Reading `children` brings them up to date."""

    def __init__(self) -> None:
        self.young: collections.deque[Entry] = collections.deque()
        self.in_arrays: set[int] = set()
        self._old: dict[EventRecord, None] = {}
        self._since_sweep = 0
        self._pid = os.getpid()

    @property
    def children(self) -> dict[EventRecord, None]:  # type: ignore[override]
        if self._pid == os.getpid():
            holds.reap()
            self.age()
            self._sweep()
        return self._old

    def age(self, spare: int = 0) -> None:
        """Count all but the `spare` newest events, and give those still in use a record."""
        young, copies, account = self.young, holds.holds, self.account
        if account is None:
            young.clear()
            return
        with self.tree.lock:
            count = 0
            while len(young) > spare:
                count += 1
                entry = young.popleft()
                extra = getrefcount(entry[0]) - _UNUSED
                if extra and (extra > holds.REFERENCES or id(entry[0]) not in copies):
                    self._promote(entry)
            if self.in_arrays:
                self.in_arrays.intersection_update([id(entry[0]) for entry in list(young)])
            account.created["event"] = account.created.get("event", 0) + count
            self._since_sweep += count
        if self._old and (self._since_sweep >= len(self._old) or len(self._old) <= YOUNG_LIMIT):
            self._sweep()

    def _promote(self, entry: Entry) -> None:
        record = EventRecord()
        record.event, record.made, record.stack = entry[0], entry[1:3], entry[3]
        record.in_array = id(entry[0]) in self.in_arrays
        self._take(record)

    def _take(self, record: EventRecord) -> None:
        record.owner, record.account, record.tree = self, self.account, self.tree
        self._old[record] = None

    def _sweep(self) -> None:
        with self.tree.lock:
            self._since_sweep = 0
            for record in list(self._old):
                if record.owner is not self:
                    continue
                users = getrefcount(record.event) - _UNUSED
                if id(record.event) in holds.holds:
                    users -= holds.REFERENCES
                record.cached = record.in_array and users == 1
                if users <= 0:
                    record.owner = record.account = None
                    del self._old[record], record.event

    def hand_over(self, heir: EventLog) -> None:
        with self.tree.lock:
            survivors, self._old = self._old, {}
        with heir.tree.lock:
            for record in survivors:
                heir._take(record)
