"""Findings that the user knows of: `[tool.saferes] ignore` in pyproject.toml, and `--ignore`."""

from __future__ import annotations

import fnmatch
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from saferes.errors import ArgumentError
from saferes.leaks.census import Origin
from saferes.lifetime.authors import SourceLine

_ENTRY = re.compile(r"kind:(?P<kind>\S.*)|(?P<path>([A-Za-z]:/)?[^:]+)(:(?P<line>[1-9]\d*))?")
_FORMS = 'write a file or folder ("pkg/cache.py"), a line ("pkg/cache.py:31") or "kind:kernel"'


class IgnoreEntry(NamedTuple):
    kind: str = ""
    path: str = ""
    line: int = 0

    @classmethod
    def parse(cls, text: object) -> IgnoreEntry:
        found = isinstance(text, str) and _ENTRY.fullmatch(text.strip().replace("\\", "/"))
        if not found or not (found["kind"] or found["path"].strip("./ ")):
            raise ArgumentError(f"cannot read the ignore entry {text!r}; {_FORMS}")
        path = (found["path"] or "").removeprefix("./").strip("/")
        return cls(found["kind"] or "", path, int(found["line"] or 0))

    def covers(self, origin: Origin, stack: Sequence[SourceLine]) -> bool:
        """A file stands for its own lines and, in a library, for all that go through it."""
        if self.kind:
            return self.kind == origin.kind
        own = origin.file, origin.line
        inner = stack[stack.index(own) :] if own in stack else [own]
        if not self.line:
            return any(self._has(file) for file, _ in inner)
        return any(line == self.line and self._has(file) for file, line in (*inner, *stack))

    def _has(self, file: str) -> bool:
        file = "/{}/".format(file.replace("\\", "/"))
        return f"/{self.path}/" in file or fnmatch.fnmatchcase(file, f"*/{self.path}/*")


def is_ignored(entries: Iterable[IgnoreEntry], origin: Origin, stack: Sequence[SourceLine]) -> bool:
    return any(entry.covers(origin, stack) for entry in entries)


def configured(*folders: Path) -> list[IgnoreEntry]:
    """The entries of the nearest pyproject.toml at or above the first of `folders` that has one."""
    for folder in folders:
        for place in (folder, *folder.parents):
            if (file := place / "pyproject.toml").is_file():
                try:
                    return _entries_in(tomllib.loads(file.read_text("utf-8-sig")))
                except (OSError, ValueError) as error:
                    raise ArgumentError(f"{file}: {error}") from None
    return []


def _entries_in(document: dict[str, object]) -> list[IgnoreEntry]:
    tools = document.get("tool")
    table = tools.get("saferes", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise ArgumentError("tool.saferes must be a table, with the key `ignore`")
    if unknown := sorted(table.keys() - {"ignore"}):
        raise ArgumentError(f"[tool.saferes] has no key {unknown[0]!r}; its only key is `ignore`")
    entries = table.get("ignore", [])
    if not isinstance(entries, list):
        raise ArgumentError(f'ignore must be a list, such as ["kind:kernel"], not {entries!r}')
    return [IgnoreEntry.parse(entry) for entry in entries]
