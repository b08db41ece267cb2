"""The files that a module's declarations come from.

Cython's own scanner misses `from package cimport module`. This one errs the safe way: it takes
every .pxd whose name is a word in a cimport statement, and every header whose name occurs at all.
"""

import functools
import re
from pathlib import Path

_STATEMENT = re.compile(r"^.*\bcimports?\b(?:[^(\n]*\([^)]*\)|.*)", re.MULTILINE)


@functools.cache
def _words_in_cimports(text: str) -> set[str]:
    code = re.sub(r"#.*|\\\n", " ", text)
    return set(re.findall(r"\w+", " ".join(_STATEMENT.findall(code))))


@functools.cache
def _inputs_in(package: Path) -> tuple[dict[Path, str], list[Path]]:
    """Each .pxd with its name, and the files that can be included."""
    files = list(package.rglob("*.*"))
    headers = [file for file in files if file.suffix in (".h", ".pxi")]
    return {file: file.stem for file in files if file.suffix == ".pxd"}, headers


def files_read_for(source: Path, package: Path) -> set[Path]:
    declarations, headers = _inputs_in(package)
    waiting = {source, source.with_suffix(".pxd")}
    waiting |= {file for file, name in declarations.items() if name == "__init__"}
    found = set()
    while waiting:
        found.add(file := waiting.pop())
        text = file.read_text(errors="replace")
        words = _words_in_cimports(text)
        waiting |= {header for header in headers if header.name in text} - found
        waiting |= {other for other, name in declarations.items() if name in words} - found
    return found
