"""A report as one HTML page that needs no network."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Callable
from html import escape
from pathlib import Path

from saferes.leaks import wording
from saferes.leaks.outside import Reading
from saferes.leaks.reports import text
from saferes.leaks.reports.report import Report, ReportLine
from saferes.lifetime.stats import show_bytes

_WIDTH, _HEIGHT = 480, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 20, 10, 24

_CHARTS: list[tuple[str, Callable[[Reading], int | None], Callable[[float], str]]] = [
    ("Memory of counted resources", lambda reading: reading.ledger_bytes, show_bytes),
    ("Live objects", lambda reading: reading.objects, wording.number),
    ("Host memory of the process", lambda reading: reading.host_bytes, show_bytes),
    ("Device memory of the process", lambda reading: reading.own_device_bytes, show_bytes),
]
_TEXT_COLUMNS = ("Made at", "Kind", "Finding")
_LAST_COLUMNS = ("Source", "Held by", "Process")
_NUMBER_COLUMNS = ("Objects", "Bytes", "Objects / s", "Bytes / s")


def _text(value: str) -> str:
    return escape(wording.printable(value))


def _ticks(highest: float, binary: bool) -> list[float]:
    """Round values from zero up to the first that is at least `highest`."""
    if binary:
        step = 2.0 ** math.ceil(math.log2(max(highest / 4, 1)))
    else:
        power = 10.0 ** math.floor(math.log10(highest / 4))
        step = next(power * m for m in (1, 2, 5, 10) if power * m >= highest / 4)
    return [step * index for index in range(math.ceil(highest / step) + 1)]


def _chart(title: str, points: list[tuple[float, int]], show: Callable[[float], str]) -> str:
    levels = _ticks(max(4, *(value for _, value in points)), binary=show is show_bytes)
    end = max(points[-1][0], 0.001)

    def x(seconds: float) -> float:
        return round(_LEFT + seconds / end * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(value: float) -> float:
        return round(_HEIGHT - _BOTTOM - value / levels[-1] * (_HEIGHT - _TOP - _BOTTOM), 1)

    marks = [
        f'<line x1="{_LEFT}" x2="{x(end)}" y1="{y(level)}" y2="{y(level)}"/>'
        f'<text class="level" x="{_LEFT - 6}" y="{y(level) + 4}">{show(level)}</text>'
        for level in levels
    ]
    marks += [
        f'<text class="time" x="{x(at)}" y="{_HEIGHT - 6}">{wording.number(at)} s</text>'
        for at in _ticks(end, binary=False)
        if at <= end
    ]
    marks.append(f'<polyline points="{" ".join(f"{x(at)},{y(v)}" for at, v in points)}"/>')
    marks += [
        f'<circle cx="{x(at)}" cy="{y(v)}" r="4"><title>{show(v)} at {at:.2f} s</title></circle>'
        for at, v in points
    ]
    return (
        f"<figure><figcaption>{title}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title} over time">'
        f"{''.join(marks)}</svg></figure>"
    )


def _charts(report: Report) -> str:
    figures = []
    for title, read, show in _CHARTS:
        points = [(at, v) for at, reading in report.timeline if (v := read(reading)) is not None]
        if points:
            figures.append(_chart(title, points, show))
    return f'<div class="charts">{"".join(figures)}</div>'


def _processes(report: Report) -> str:
    """Each has its charts. Those of a child that does not leak start folded."""
    leaking = {line.process for line in report.lines if line.leak}
    titles = [f"main process {report.process}", *map(text.child_title, report.children)]
    return "\n".join(
        f"<details{' open' if process is report or process.process in leaking else ''}>"
        f"<summary>{_text(title.capitalize())}</summary>{_charts(process)}</details>"
        for title, process in zip(titles, (report, *report.children), strict=True)
    )


def _finding(line: ReportLine, running: bool) -> str:
    findings = ["never released"] if line.never_released else []
    findings += [f"lost to {call}" for call in line.lost_to]
    if line.growth is not None:
        findings.append("grew, then freed" if line.growth.released else "grew")
    if line.ignored and line.is_finding:
        findings.append("ignored")
    return ", ".join(findings) or ("live" if running else "kept" if line.kept else "freed at exit")


def _aside(value: str) -> str:
    return f"<small>{_text(value)}</small>"


def _row(line: ReportLine, running: bool) -> str:
    def number(value: float, show: Callable[[float], str]) -> str:
        return f'<td class="number" data-value="{value}">{show(value)}</td>'

    growth, holder = line.growth, line.held_by
    counts = growth if growth and growth.objects > line.objects else line
    kind = line.origin.kind + (f" ({', '.join(line.names)})" if line.names else "")
    way = [f"in {wording.library_place(line.made_in)}"] if line.made_in else []
    way += map(wording.called_from, line.origin.callers)
    held_by = f"<code>{_text(holder.path)}</code>{_aside(holder.detail)}" if holder else ""
    cells = [
        f'<td class="where">{_text(wording.place(line.origin.path[0]))}</td><td>{_text(kind)}</td>',
        f'<td class="finding">{_text(_finding(line, running))}</td>',
        number(counts.objects, wording.number),
        number(counts.bytes, show_bytes),
        number(growth.objects_per_second if growth else 0, wording.number),
        number(growth.bytes_per_second if growth else 0, show_bytes),
        f'<td class="source"><code>{_text(line.source)}</code>{"".join(map(_aside, way))}</td>',
        f'<td class="holder">{held_by}</td><td>{line.process}</td>',
    ]
    return f'<tr class="{"leak" if line.leak else "fine"}">{"".join(cells)}</tr>'


def _table(report: Report) -> str:
    if not report.lines:
        return "<p>No line holds any resource.</p>"
    heads = [
        f"<th{' class=number' if name in _NUMBER_COLUMNS else ''}><button>{name}</button></th>"
        for name in (*_TEXT_COLUMNS, *_NUMBER_COLUMNS, *_LAST_COLUMNS)
    ]
    rows = "\n".join(_row(line, report.state == "running") for line in report.ranked_lines())
    return (
        f'<div class="scroll"><table><thead><tr>{"".join(heads)}</tr></thead>'
        f"<tbody>{rows}</tbody></table></div>"
    )


def render(report: Report) -> str:
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    script = Path(__file__).with_name("page.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>saferes: {_text(text.headline(report))}</title>
<style>{style}</style>
<h1 class="{"leak" if report.leaked else "fine"}">{_text(text.verdict(report))}</h1>
<p class="command">{_text(text.headline(report))}</p>
<p class="coverage">{_text(text.coverage(report))}</p>
{"".join(f'<p class="note">Note: {_text(note)}</p>' for note in text.notes(report))}
<h2>Lines</h2>
{_table(report)}
<h2>Growth</h2>
{_processes(report)}
<script>{script}</script>
</html>
"""
