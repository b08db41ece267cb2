"""A snapshot of the ledger, as plain data."""

from __future__ import annotations

import dataclasses
import html
import json
from collections import Counter
from dataclasses import dataclass, field

from saferes.lifetime.sites import short_path

FORMAT_VERSION = 1
_ROWS_SHOWN = 20


def show_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


@dataclass(frozen=True)
class SiteStats:
    """The live resources of one kind that one line made."""

    file: str
    line: int
    kind: str
    count: int
    bytes: int
    stack: tuple[tuple[str, int], ...] = ()  # With debug=True: one such call, outermost first.

    def __add__(self, other: SiteStats) -> SiteStats:
        count, nbytes = self.count + other.count, self.bytes + other.bytes
        return SiteStats(self.file, self.line, self.kind, count, nbytes, self.stack or other.stack)

    @property
    def where(self) -> str:
        return f"{short_path(self.file)}:{self.line}"


@dataclass(repr=False)
class Stats:
    """Counts by kind, bytes, and the lines that hold them, largest first.

    `bytes` is what live resources hold. Released memory is `pending_bytes` while queued work may
    use it, `cached_bytes` while it is kept for reuse, and `exported_bytes` while another library
    holds it. A sum adds the peaks too, so its peak is an upper bound.
    """

    live: Counter[str] = field(default_factory=Counter)
    created: Counter[str] = field(default_factory=Counter)
    bytes: int = 0
    peak_bytes: int = 0
    pending_bytes: int = 0
    cached_bytes: int = 0
    exported_bytes: int = 0
    sites: list[SiteStats] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.sites = sorted(self.sites, key=lambda s: (-s.bytes, -s.count, s.file, s.line, s.kind))

    def __add__(self, other: Stats) -> Stats:
        if not isinstance(other, Stats):
            return NotImplemented
        rows: dict[tuple[str, int, str], SiteStats] = {}
        for row in self.sites + other.sites:
            key = (row.file, row.line, row.kind)
            rows[key] = rows[key] + row if key in rows else row
        totals = {
            item.name: getattr(self, item.name) + getattr(other, item.name)
            for item in dataclasses.fields(self)
        }
        return Stats(**{**totals, "sites": list(rows.values())})

    def __radd__(self, other: int) -> Stats:
        return self + Stats() if other == 0 else NotImplemented  # sum() starts from 0

    def to_json(self) -> str:
        """JSON text with every field, and `format` and `version`."""
        fields = {**vars(self), "sites": [dataclasses.asdict(row) for row in self.sites]}
        return json.dumps({"format": "saferes-stats", "version": FORMAT_VERSION, **fields})

    def _headline(self) -> str:
        return (
            f"{show_bytes(self.bytes)} in use, peak {show_bytes(self.peak_bytes)}; "
            f"{show_bytes(self.pending_bytes)} pending, {show_bytes(self.cached_bytes)} cached, "
            f"{show_bytes(self.exported_bytes)} exported"
        )

    def _tables(self) -> list[list[tuple[str, ...]]]:
        kinds: list[tuple[str, ...]] = [("kind", "live", "created")]
        for kind in sorted(self.live | self.created):
            kinds.append((kind, f"{self.live[kind]:,}", f"{self.created[kind]:,}"))
        lines: list[tuple[str, ...]] = [("made at", "kind", "live", "bytes")]
        for row in self.sites[:_ROWS_SHOWN]:
            lines.append((row.where, row.kind, f"{row.count:,}", show_bytes(row.bytes)))
        if len(self.sites) > _ROWS_SHOWN:
            lines.append((f"and {len(self.sites) - _ROWS_SHOWN} more in .sites", "", "", ""))
        return [table for table in (kinds, lines) if len(table) > 1]

    def __repr__(self) -> str:
        return "\n\n".join([*map(_as_text, self._tables()), self._headline()])

    def _repr_html_(self) -> str:
        return "".join(map(_as_html, self._tables())) + f"<p>{self._headline()}</p>"


def _as_text(table: list[tuple[str, ...]]) -> str:
    """The last two columns are numbers, and align right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    aligns = "<" * (len(widths) - 2) + ">>"
    return "\n".join(
        "  ".join(f"{cell:{a}{w}}" for cell, a, w in zip(row, aligns, widths, strict=True)).rstrip()
        for row in table
    )


def _as_html(table: list[tuple[str, ...]]) -> str:
    def row(tag: str, cells: tuple[str, ...]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{row('th', table[0])}{''.join(row('td', r) for r in table[1:])}</table>"
