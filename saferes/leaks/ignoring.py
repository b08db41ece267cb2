"""Findings that the user knows of: `[tool.saferes] ignore` in pyproject.toml, and `--ignore`."""

from __future__ import annotations

import fnmatch
import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from saferes.errors import ArgumentError
from saferes.leaks import wording
from saferes.leaks.census import Origin
from saferes.lifetime.authors import SourceLine

_ENTRY = re.compile(r"kind:(?P<kind>\S.*)|(?P<path>([A-Za-z]:/)?[^:]+)(:(?P<line>[1-9]\d*))?")
_FORMS = 'write a file or folder ("pkg/cache.py"), a line ("pkg/cache.py:31") or "kind:kernel"'


class IgnoreEntry(NamedTuple):
    kind: str = ""
    path: str = ""
    line: int = 0
    root: str = ""

    @classmethod
    def parse(cls, text: object, root: Path | None = None) -> IgnoreEntry:
        found = isinstance(text, str) and _ENTRY.fullmatch(text.strip().replace("\\", "/"))
        if not found or not (found["kind"] or found["path"].strip("./ ")):
            raise ArgumentError(f"cannot read the ignore entry {text!r}; {_FORMS}")
        path = (found["path"] or "").removeprefix("./").rstrip("/")
        return cls(found["kind"] or "", path, int(found["line"] or 0), str(root or Path.cwd()))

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
        """The folders above the project and above a library's package are not part of its name."""
        if not os.path.isabs(self.path):
            file = wording.within_library(file).removeprefix(os.path.join(self.root, ""))
        file, path = "/{}/".format(file.replace("\\", "/").lstrip("/")), self.path.lstrip("/")
        return f"/{path}/" in file or fnmatch.fnmatchcase(file, f"*/{path}/*")


def is_ignored(entries: Iterable[IgnoreEntry], origin: Origin, stack: Sequence[SourceLine]) -> bool:
    return any(entry.covers(origin, stack) for entry in entries)


def configured(*folders: Path) -> list[IgnoreEntry]:
    """The entries of the nearest pyproject.toml at or above the first of `folders` that has one."""
    for folder in folders:
        for place in (folder, *folder.parents):
            if (file := place / "pyproject.toml").is_file():
                try:
                    return _entries_in(tomllib.loads(file.read_text("utf-8-sig")), place)
                except (OSError, ValueError) as error:
                    raise ArgumentError(f"{file}: {error}") from None
    return []


def _entries_in(document: dict[str, object], root: Path) -> list[IgnoreEntry]:
    tools = document.get("tool")
    table = tools.get("saferes", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise ArgumentError("tool.saferes must be a table, with the key `ignore`")
    if unknown := sorted(table.keys() - {"ignore"}):
        raise ArgumentError(f"[tool.saferes] has no key {unknown[0]!r}; its only key is `ignore`")
    entries = table.get("ignore", [])
    if not isinstance(entries, list):
        raise ArgumentError(f'ignore must be a list, such as ["kind:kernel"], not {entries!r}')
    return [IgnoreEntry.parse(entry, root) for entry in entries]
