"""What `saferes run` found, as data and as JSON."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from saferes.leaks.census import Origin
from saferes.leaks.holders.custody import HeldBy
from saferes.leaks.outside import OutsideGrowth, Reading
from saferes.leaks.timeline import Point
from saferes.leaks.wording import Holding

FORMAT_VERSION = 1


@dataclass(frozen=True)
class LineGrowth:
    objects: int  # When the growth was last seen.
    bytes: int
    objects_per_second: float
    bytes_per_second: float
    released: bool  # Whether the program, or a scope, released the pile afterwards.


@dataclass
class ReportLine(Holding):
    """What one call path made of one kind. The counts are those at the end, or now."""

    never_released: int = 0
    never_released_bytes: int = 0
    growth: LineGrowth | None = None
    kept: bool = False  # Large, and no leak.
    ignored: bool = False
    process: int = field(default_factory=os.getpid)

    @property
    def is_finding(self) -> bool:
        return bool(self.never_released or (self.growth and not self.growth.released))

    @property
    def leak(self) -> bool:
        return self.is_finding and not self.ignored

    def to_dict(self) -> dict[str, Any]:
        fields = {**self.origin._asdict(), "leak": self.leak, **vars(self)}
        del fields["origin"]
        for name in ("growth", "held_by"):
            fields[name] = fields[name] and vars(fields[name])
        return fields

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> ReportLine:
        del fields["leak"]
        place = [fields.pop(name) for name in ("file", "line", "kind")]
        origin = Origin._make([*place, tuple(map(tuple, fields.pop("callers", ())))])
        fields["stack"] = list(map(tuple, fields["stack"]))
        fields["made_in"] = tuple(fields.get("made_in") or ()) or None
        for name, kind in [("growth", LineGrowth), ("held_by", HeldBy)]:
            fields[name] = kind(**fields[name]) if fields.get(name) else None
        return cls(origin, **{"process": 0, **fields})


@dataclass
class Report:
    command: list[str]
    seconds: float
    exit_status: int | None  # None while the program runs, and for a child that does not say.
    created: dict[str, int]
    peak_bytes: int
    lines: list[ReportLine]  # Those of the children too.
    outside: list[OutsideGrowth]
    timeline: list[Point[Reading]]
    process: int = 0
    state: str = "running"  # Or "ended", or "killed".
    watched: list[str] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)
    children: list[Report] = field(default_factory=list)

    def take_in(self, children: list[Report], unwatched: Sequence[str]) -> None:
        self.children = children
        for child in children:
            self.lines += child.lines
            self.watched = list(dict.fromkeys(self.watched + child.watched))
            self.unwatched = list(dict.fromkeys(self.unwatched + child.unwatched))
            child.lines = []
        self.unwatched += unwatched

    def ranked_lines(self) -> list[ReportLine]:
        def weight(line: ReportLine) -> tuple[bool, int, int]:
            grown = line.growth or line
            return line.leak, max(line.bytes, grown.bytes), max(line.objects, grown.objects)

        return sorted(sorted(self.lines, key=lambda x: x.origin), key=weight, reverse=True)

    @property
    def leaked(self) -> bool:
        return any(line.leak for line in self.lines)

    @property
    def ignored(self) -> int:
        """How many findings the ignore list has silenced."""
        return len({line.origin.path for line in self.lines if line.ignored and line.is_finding})

    def _to_dict(self) -> dict[str, Any]:
        outside = [
            {"memory": item.memory, "bytes_per_second": item.bytes_rate, "shared": item.shared}
            for item in self.outside
        ]
        timeline = [{"seconds": at, **vars(reading)} for at, reading in self.timeline]
        fields = {**vars(self), "outside": outside, "timeline": timeline}
        del fields["lines"], fields["children"]
        return fields

    def to_json(self) -> str:
        document = {
            "format": "saferes-run",
            "version": FORMAT_VERSION,
            "leaked": self.leaked,
            "ignored": self.ignored,
            "lines": [line.to_dict() for line in self.ranked_lines()],
            **self._to_dict(),
            "children": [child._to_dict() for child in self.children],
        }
        # Indenting takes the slow encoder, and a child that is running writes often.
        return json.dumps(document, indent=None if self.state == "running" else 1) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Report:
        fields = json.loads(text)
        for derived in ("format", "version", "leaked", "ignored"):
            fields.pop(derived, None)
        return cls._from_dict(fields)

    @classmethod
    def _from_dict(cls, fields: dict[str, Any]) -> Report:
        fields.setdefault("state", "running" if fields["exit_status"] is None else "ended")
        fields["lines"] = [ReportLine.from_dict(line) for line in fields.get("lines", ())]
        fields["outside"] = [OutsideGrowth(*item.values()) for item in fields["outside"]]
        fields["timeline"] = [(item.pop("seconds"), Reading(**item)) for item in fields["timeline"]]
        fields["children"] = [cls._from_dict(child) for child in fields.get("children", ())]
        return cls(**fields)
