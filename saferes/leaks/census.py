"""Which records of the ledger could be leaks."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import NamedTuple

from saferes.lifetime import sites
from saferes.lifetime.authors import SourceLine
from saferes.lifetime.ledger import path_of, records_below
from saferes.lifetime.record import Record


class Origin(NamedTuple):
    """A line of the user's program, a kind of resource that it makes, and the way there."""

    file: str
    line: int
    kind: str
    callers: tuple[SourceLine, ...] = ()

    @classmethod
    def of(cls, record: Record) -> Origin:
        path = path_of(record)
        return cls(*path.line, record.kind, path.callers)

    @property
    def path(self) -> tuple[SourceLine, tuple[SourceLine, ...]]:
        return (self.file, self.line), self.callers


def stack_of(record: Record) -> list[SourceLine]:
    return [sites.locate(site) for site in record.stack or ()]


def lost_to(record: Record) -> str:
    """The call, such as a device reset, that took `record` from the program. Empty if none did."""
    return getattr(record, "lost_to", None) or ""


def in_use(records: Iterable[Record]) -> list[Record]:
    """Those of `records` that the program holds: neither internal, cached nor being released."""
    return [r for r in records if r.kind and not r.cached and (r.ended is None or lost_to(r))]


def collect_garbage() -> None:
    """Release what only reference cycles still hold."""
    # A release drops the record's own references, which may have held further garbage.
    count = len(records_below())
    while True:
        gc.collect()
        before, count = count, len(records_below())
        if count >= before:
            return


def _identity(record: Record) -> Record:
    """A mirror that grows gets a new record."""
    return getattr(record, "first", None) or record


class Baseline:
    """What exists now, so that what is made later can be told from it."""

    def __init__(self) -> None:
        records = records_below()
        self._known = set(map(_identity, records))
        self._was_in_use = set(in_use(records))

    def accept(self, records: Iterable[Record]) -> None:
        self._known.update(map(_identity, records))

    def removed(self) -> list[Record]:
        """What was in use, and is no longer."""
        return list(self._was_in_use.difference(in_use(records_below())))

    def added(self) -> list[Record]:
        """What was made since and is in use, garbage included."""
        return [each for each in in_use(records_below()) if _identity(each) not in self._known]

    def leaked(self) -> list[Record]:
        """What was made since and is in use after a garbage collection."""
        if not self.added():
            return []
        collect_garbage()
        return self.added()
