"""Findings as text."""

from __future__ import annotations

import collections
import linecache
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar

from saferes.leaks.census import Origin, lost_to, stack_of
from saferes.leaks.holders.custody import HeldBy, explain
from saferes.leaks.outside import OutsideGrowth
from saferes.lifetime import sites
from saferes.lifetime.authors import SourceLine
from saferes.lifetime.ledger import path_of
from saferes.lifetime.record import Record
from saferes.lifetime.stats import show_bytes

_FINDINGS_SHOWN = 20
_NAMES_SHOWN = 3
_CALLERS_SHOWN = 4


@dataclass
class Holding:
    """The resources of one origin."""

    origin: Origin
    objects: int = 0
    bytes: int = 0
    lost_to: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    stack: list[SourceLine] = field(default_factory=list)
    made_in: SourceLine | None = None
    held_by: HeldBy | None = None
    source: str = ""

    @classmethod
    def of(cls, origin: Origin, records: Sequence[Record]) -> Self:
        return cls(
            origin,
            objects=len(records),
            bytes=sum(record.nbytes for record in records),
            lost_to=sorted(set(filter(None, map(lost_to, records)))),
            names=sorted({r.name for r in records if r.name is not None})[:_NAMES_SHOWN],
            stack=stack_of(records[0]),
            made_in=path_of(records[0]).inside,
            source=source_of(origin.file, origin.line),
        )


H = TypeVar("H", bound=Holding)


def by_origin(records: Iterable[Record]) -> dict[Origin, list[Record]]:
    groups: dict[Origin, list[Record]] = {}
    for record in records:
        groups.setdefault(Origin.of(record), []).append(record)
    return groups


def with_holders(piles: dict[Origin, list[Record]]) -> list[Holding]:
    holdings = [Holding.of(*pile) for pile in piles.items()]
    for holding, custody in zip(holdings, explain(list(piles.values())), strict=True):
        holding.held_by = custody.held_by
    return holdings


def together(holdings: Iterable[H]) -> list[list[H]]:
    """What is made on one call path is one finding. The largest come first."""
    groups: dict[object, list[H]] = {}
    for holding in sorted(holdings, key=lambda h: (-h.bytes, -h.objects, h.origin)):
        groups.setdefault(holding.origin.path, []).append(holding)
    return list(groups.values())


def source_of(file: str, line: int) -> str:
    return linecache.getline(file, line).strip()


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def counted(count: float, noun: str) -> str:
    """Such as "3 buffers". Some kinds are no countable nouns."""
    if noun in ("svm", "pinned") or noun.endswith("memory"):
        noun += " block"
    plural = "" if number(count) == "1" else "es" if noun.endswith(("s", "x", "ch")) else "s"
    return f"{number(count)} {noun}{plural}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def place(line: SourceLine) -> str:
    return f"{sites.short_path(line[0])}:{line[1]}"


def called_from(line: SourceLine) -> str:
    return f"called from {place(line)}  {source_of(*line)}"


def within_library(file: str) -> str:
    return re.split(r"(?:site|dist)-packages[/\\]", file)[-1]


def library_place(line: SourceLine) -> str:
    file, number = line
    if not number:
        return os.path.basename(file)
    return place((within_library(file), number))


def amount(finding: Sequence[Holding]) -> str:
    counts: collections.Counter[str] = collections.Counter()
    for holding in finding:
        counts[holding.origin.kind] += holding.objects
    facts = [listed([counted(count, kind) for kind, count in counts.items()])]
    if nbytes := sum(holding.bytes for holding in finding):
        facts.append(show_bytes(nbytes))
    if names := [name for holding in finding for name in holding.names][:_NAMES_SHOWN]:
        facts.append(f"named {', '.join(map(repr, names))}")
    if calls := sorted({call for holding in finding for call in holding.lost_to}):
        facts.append(f"lost to {listed(calls)}")
    return ", ".join(facts)


def holder(held_by: HeldBy) -> str:
    return held_by.path + (f"   ({held_by.detail})" if held_by.detail else "")


def entry(title: str, finding: Sequence[Holding], pace: str = "") -> str:
    first = finding[0]
    inside = f"   (in {library_place(first.made_in)})" if first.made_in else ""
    lines = [
        f"{title}: {amount(finding)}" + (f", {pace}" if pace else ""),
        f"  made at  {place(first.origin.path[0])}   {first.source}".rstrip() + inside,
    ]
    lines += [f"    {called_from(caller)}" for caller in first.origin.callers[:_CALLERS_SHOWN]]
    holders = {each.held_by.path: each.held_by for each in reversed(finding) if each.held_by}
    lines += [f"  held by  {holder(held_by)}" for held_by in reversed(holders.values())]
    return "\n".join(printable(line.rstrip(" ")) for line in lines)


def listing(entries: Sequence[str], most: int = _FINDINGS_SHOWN) -> str:
    hidden = len(entries) - most
    return "\n".join([*entries[:most], *([f"And {hidden} more."] if hidden > 0 else [])])


def describe_leftovers(holdings: Sequence[Holding], maker: str) -> str:
    """The message for what `maker` ("the block") made and did not release."""
    total = sum(holding.objects for holding in holdings)
    count = "1 resource that is" if total == 1 else f"{total:,} resources that are"
    return (
        f"{maker} made {count} still live\n"
        f"{listing([entry('Left', finding) for finding in together(holdings)])}\n"
        "Stop keeping each one, release it, or make it in a scope that ends in time: "
        "`with s.scope() as inner:`."
    )


ONLY_OURS = "only what saferes makes"


def describe_coverage(watched: Sequence[str], unwatched: Sequence[str]) -> str:
    text = f"Watched: {', '.join(watched) or ONLY_OURS}."
    return printable(text + (f" Not watched: {'; '.join(unwatched)}." if unwatched else ""))


def describe_outside(growth: OutsideGrowth, unit: str) -> str:
    doubt = " Another process on that device could also be the cause." if growth.shared else ""
    return (
        f"{printable(growth.memory)} grows by {show_bytes(growth.bytes_rate)} per {unit} while "
        "the ledger is flat. The cause is outside saferes: in a driver, a library that is not "
        f"watched, or the program's own data.{doubt}"
    )
