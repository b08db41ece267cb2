"""Counting. The ownership tree is the ledger, so the counts cannot drift from it."""

from __future__ import annotations

from collections import Counter

from saferes.lifetime import authors, sites
from saferes.lifetime.record import PROCESS, Account, Record
from saferes.lifetime.release import release_awaited
from saferes.lifetime.stats import SiteStats, Stats

# Accounts of what other libraries make. The process counts them, and does not own them.
observers: list[Account] = []


def records_below(root: Record = PROCESS) -> list[Record]:
    """Every record that `root` owns, however indirectly, internal ones included."""
    release_awaited()
    found: list[Record] = [root, *observers] if root is PROCESS else [root]
    for record in found:
        found += [child for child in record.members() if child.owner is record]
    return found[1:]


def path_of(record: Record) -> authors.CallPath:
    if record.stack:
        return authors.call_path(record.stack)
    return authors.CallPath(sites.locate(record.made), (), None)


def summarize(records: list[Record]) -> Stats:
    """The live counts, bytes and sites of `records`."""
    rows: dict[tuple[str, int, str], SiteStats] = {}
    live: Counter[str] = Counter()
    for record in records:
        if record.kind:
            live[record.kind] += 1
            key = (*path_of(record).line, record.kind)
            stack = tuple(map(sites.locate, record.stack or ()))
            row = SiteStats(*key, count=1, bytes=record.nbytes, stack=stack)
            rows[key] = rows[key] + row if key in rows else row
    return Stats(live=live, bytes=sum(row.bytes for row in rows.values()), sites=[*rows.values()])


def take_stats(root: Account) -> Stats:
    records = records_below(root)
    result = summarize(records)
    for record in (root, *records):
        if isinstance(record, Account):
            result.created += record.created()
        pending, cached, exported = record.spare_bytes()
        result.pending_bytes += pending
        result.cached_bytes += cached
        result.exported_bytes += exported
    result.peak_bytes = max(root.peak, result.bytes)
    return result


def stats() -> Stats:
    """What the whole process holds and has made."""
    return take_stats(PROCESS)
