"""The lines of a report, from the piles and the suspects."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Sequence

from saferes.leaks import wording
from saferes.leaks.census import Origin
from saferes.leaks.holders import custody
from saferes.leaks.reports.report import ReportLine
from saferes.leaks.running import verdicts
from saferes.leaks.running.piles import Moment
from saferes.leaks.running.suspects import Suspect
from saferes.lifetime.record import Record

LiveRecords = dict[Origin, list[Record]]


def lines_of(unaccused: LiveRecords, suspects: Iterable[Suspect], now: Moment) -> list[ReportLine]:
    lines = {origin: ReportLine.of(origin, records) for origin, records in unaccused.items()}
    for suspect in suspects:
        line = suspect.line(now)
        if suspect.gone_at is not None:
            left = lines.get(line.origin, ReportLine(line.origin))
            line.objects, line.bytes = left.objects, left.bytes
        if suspect.gone_at is None or line.growth:
            lines[line.origin] = line
        if line.held_by == custody.GARBAGE and gc.isenabled() and gc.get_threshold()[0]:
            line.growth, line.kept = None, True
    for line in lines.values():
        is_large = line.bytes >= verdicts.LARGE_BYTES or line.objects >= verdicts.SHORT_STRETCH
        line.kept = line.growth is None and (line.kept or is_large)
    return list(lines.values())


def add_holders(lines: Sequence[ReportLine], unaccused: LiveRecords, seconds: float) -> None:
    """To those that did not grow, and may still be shown."""
    shown = [
        line
        for line in lines
        if line.held_by is None and line.origin in unaccused
        if line.kept or not unaccused[line.origin][0].self_releasing
    ]
    found = custody.search([unaccused[line.origin] for line in shown], seconds, False)
    for line, holder in zip(shown, found, strict=True):
        line.held_by = holder.held_by


def with_unreleased(lines: Sequence[ReportLine], unreleased: Iterable[Record]) -> list[ReportLine]:
    by_origin = {line.origin: line for line in lines}
    for origin, records in wording.by_origin(unreleased).items():
        line = by_origin.setdefault(origin, ReportLine.of(origin, records))
        line.never_released = len(records)
        line.never_released_bytes = sum(record.nbytes for record in records)
    return list(by_origin.values())
