"""A report for the terminal. The page takes its sentences from here."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Callable, Iterator

from saferes.leaks import wording
from saferes.leaks.reports.report import Report, ReportLine
from saferes.lifetime.stats import show_bytes

_OTHERS_SHOWN = 3  # Of what is no leak.


def headline(report: Report) -> str:
    state = "is running" if report.state == "running" else f"ended with status {report.exit_status}"
    if report.state == "ended" and report.exit_status is None:
        state = "replaced itself with a program that is not watched,"
    return f"{shlex.join(report.command)} {state} after {report.seconds:.1f} s"


def child_title(child: Report) -> str:
    fate = {"running": "was still running", "killed": "was killed, or crashed"}.get(child.state)
    status = "" if child.exit_status is None else f" with status {child.exit_status}"
    return f"child process {child.process} {fate or f'ended{status}'}"


def coverage(report: Report) -> str:
    count = len(report.children)
    children = [wording.counted(count, "child process")] if count else []
    watched = report.watched or [wording.ONLY_OURS]
    return wording.describe_coverage([*watched, *children], report.unwatched)


def notes(report: Report) -> Iterator[str]:
    for process in (report, *report.children):
        whose = "" if process is report else f"in child process {process.process}, "
        for growth in process.outside:
            yield whose + wording.describe_outside(growth, "second")
    for state, fate in [("killed", "killed, or crashed"), ("running", "still running")]:
        if numbers := [str(child.process) for child in report.children if child.state == state]:
            shown = numbers if len(numbers) < 9 else [*numbers[:7], f"{len(numbers) - 7} more"]
            noun, verb = ("process", "was") if len(numbers) == 1 else ("processes", "were")
            yield (
                f"child {noun} {wording.listed(shown)} {verb} {fate}. "
                "The report has what was seen until then."
            )


def verdict(report: Report) -> str:
    processes = (report, *report.children)
    made = sum(sum(process.created.values()) for process in processes)
    if not made:
        return "Nothing that was watched made a resource, so there is no verdict."
    leaks = len({line.origin.path for line in report.lines if line.leak})
    finding = {0: "No leak found", 1: "1 line leaks"}.get(leaks, f"{leaks} lines leak")
    finding += " so far" if report.state == "running" else ""
    finding += " in what was watched" if not leaks and report.unwatched else ""
    if not leaks and any(process.outside for process in processes):
        finding += ", but other memory grew"
    if not leaks and (kept := sum(x.bytes for x in report.lines if x.kept and not x.ignored)):
        finding += f"; {show_bytes(kept)} is kept"
    if not leaks and (freed := {x.origin.path for x in report.lines if x.growth and not x.ignored}):
        finding += f"; {wording.counted(len(freed), 'line')} grew until the memory was freed"
    ignored = f"; {wording.counted(report.ignored, 'finding')} ignored" if report.ignored else ""
    peak = show_bytes(max(process.peak_bytes for process in processes))
    return f"{finding}{ignored}. Resources made: {made:,}; peak {peak}."


def _as_grown(line: ReportLine) -> ReportLine:
    assert line.growth is not None
    return dataclasses.replace(line, objects=line.growth.objects, bytes=line.growth.bytes)


def _as_unreleased(line: ReportLine) -> ReportLine:
    return dataclasses.replace(line, objects=line.never_released, bytes=line.never_released_bytes)


def _pace(finding: list[ReportLine]) -> str:
    growths = [line.growth for line in finding if line.growth and line.growth.bytes]
    if not growths:
        return ""
    if not growths[0].objects_per_second:
        return "larger each time"
    each = sum(growth.bytes for growth in growths) / sum(growth.objects for growth in growths)
    return f"+{show_bytes(each)} each time"


def _entries(report: Report, title: str, lines: list[ReportLine]) -> list[str]:
    entries = []
    for finding in wording.together(lines):
        text = wording.entry(title, finding, _pace(finding))
        processes = dict.fromkeys(line.process for line in finding)
        if len(processes) > 1:
            text += f"\n  in       {len(processes)} processes together"
        elif report.process not in processes:
            text += f"\n  in       child process {finding[0].process}"
        entries.append(text)
    return entries


def render(report: Report) -> str:
    running = report.state == "running"
    lines = [line for line in report.lines if not line.ignored]

    def section(title: str, shows: Callable[[ReportLine], object], *most: int) -> str:
        chosen = [
            _as_unreleased(line)
            if line.never_released
            else _as_grown(line)
            if line.growth
            else line
            for line in lines
            if shows(line)
        ]
        lines[:] = [line for line in lines if not shows(line)]
        return wording.listing(_entries(report, title, chosen), *most)

    grew = "Growing" if running else "Grew"
    parts = [
        f"saferes: {wording.printable(headline(report))}",
        section(f"{grew}, and was never released", lambda x: x.never_released and x.growth),
        section("Never released", lambda x: x.never_released),
        section(grew, lambda x: x.leak),
        section("Grew, and was then freed", lambda x: x.growth, _OTHERS_SHOWN),
        section("Live", lambda x: running and x.objects),
        section("Kept, and not counted as a leak", lambda x: x.kept, _OTHERS_SHOWN),
        *(f"Note: {note}" for note in notes(report)),
        coverage(report),
        verdict(report),
    ]
    return "\n".join(filter(None, parts)) + "\n"
