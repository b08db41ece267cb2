"""Which records of the ledger could be leaks."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import NamedTuple

from saferes.lifetime import sites
from saferes.lifetime.ledger import records_below
from saferes.lifetime.record import Record


class Origin(NamedTuple):
    """A line of the user's program, and a kind of resource that it makes."""

    file: str
    line: int
    kind: str

    @classmethod
    def of(cls, record: Record) -> Origin:
        return cls(*sites.locate(record.made), record.kind)

    @property
    def where(self) -> str:
        return f"{sites.short_path(self.file)}:{self.line}"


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


class Baseline:
    """What exists now, so that what is made later can be told from it."""

    def __init__(self) -> None:
        self._known = set(records_below())

    def accept(self, records: Iterable[Record]) -> None:
        self._known.update(records)

    def added(self) -> list[Record]:
        """What was made since and is in use, garbage included."""
        return [record for record in in_use(records_below()) if record not in self._known]

    def leaked(self) -> list[Record]:
        """What was made since and is in use after a garbage collection."""
        if not self.added():
            return []
        collect_garbage()
        return self.added()
