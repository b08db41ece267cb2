"""Which lines of a stack the user wrote, and whether they can run more than once."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

from saferes.lifetime import sites
from saferes.lifetime.sites import Stack

SourceLine = tuple[str, int]

_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")
_SCRIPTS = os.path.join(sysconfig.get_path("scripts"), "")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\][^/\\]+")
# What prompts and notebooks call the text that is typed into them, and cloudpickle what it sends.
_TYPED_IN = re.compile(
    r"<(stdin|console|dynamic-code|i?python-input|.*\bcell\b).*>|.*ipykernel_\d+.\d+\.py"
)
_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp)
_MAX_STACKS = 4096

_adopted: tuple[str, ...] = ()
_paths: dict[int, tuple[Stack, CallPath]] = {}  # By `id`, since a code object is slow to hash.


class CallPath(NamedTuple):
    line: SourceLine  # The user's innermost.
    callers: tuple[SourceLine, ...]  # The user's lines that led there, innermost first.
    inside: SourceLine | None  # Where in a library that line ended up.
    route: int = 0  # Tells apart its ways through that library.


def is_installed(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, _SCRIPTS)) or bool(_INSTALLED.search(file))


def is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen ")) and not _INSTALLED.search(file)


@functools.lru_cache(_MAX_STACKS)
def is_users(file: str) -> bool:
    """Whether `file` is neither a library's nor generated."""
    if not file or file.startswith(sites.PACKAGE_FOLDER):
        return False
    if file.startswith(_adopted) or _TYPED_IN.fullmatch(file):
        return True
    if file == "<string>":
        return "-c" in sys.orig_argv and not file_of(sys.modules.get("__main__"))
    if is_installed(file):
        return False
    names = [name for name, module in list(sys.modules.items()) if file_of(module) == file]
    # What a library writes to its cache, it loads under its own package's name.
    if any(is_installed(file_of(sys.modules.get(name.partition(".")[0]))) for name in names):
        return False
    return bool(names) or os.path.exists(file)


def globals_of(module: object) -> dict[str, Any]:
    """Unlike `vars`, this does not make a lazy module load."""
    is_module = issubclass(type(module), ModuleType)
    found: dict[str, Any] = vars(ModuleType)["__dict__"].__get__(module) if is_module else {}
    return found


def file_of(module: object) -> str:
    file = globals_of(module).get("__file__")
    return file if type(file) is str else ""


def adopt(path: str) -> None:
    """Count the code at `path` as the user's, though it is installed: it is what they run."""
    global _adopted
    if is_installed(path) and not path.startswith(_adopted):
        _adopted += (path,)
        is_users.cache_clear()
        _paths.clear()


def call_path(stack: Stack) -> CallPath:
    known = _paths.get(id(stack))
    if known is None:
        if len(_paths) >= _MAX_STACKS:
            _paths.clear()
        known = _paths[id(stack)] = stack, _read(stack)
    return known[1]


def _read(stack: Stack) -> CallPath:
    lines = [sites.locate(site) for site in reversed(stack)]
    python = [line for line in lines if line[1]] or [sites.locate(sites.NO_LINE)]
    own = [line for line in python if is_users(line[0])] or _outermost_package(python)
    # Beside real files, a command given with -c is only what launched them.
    own = [line for line in own if line[0] != "<string>"] or own
    innermost, *callers = dict.fromkeys(own or python[:1])
    deeper = itertools.takewhile(lambda line: line != innermost, lines)
    in_files = [line for line in deeper if not line[0].startswith("<")]
    return CallPath(
        innermost, tuple(callers), next(iter(in_files), None), hash(frozenset(in_files))
    )


def _outermost_package(lines: Sequence[SourceLine]) -> list[SourceLine]:
    """A program may itself be installed."""
    folders = [file[: found.end()] for file, _ in lines if (found := _INSTALLED.search(file))]
    return [line for line in lines if folders and line[0].startswith(folders[-1])]


def runs_once(lines: Sequence[SourceLine]) -> bool:
    """Whether no loop, thread or recursion leads to the user's innermost of `lines`."""
    own = [index for index, (file, number) in enumerate(lines) if number and is_users(file)]
    if not own or lines[0][0] == threading.__file__:
        return False
    if len({lines[index] for index in own}) < len(own):
        return False
    leading = [line for line in lines[: own[-1] + 1] if not line[0].startswith("<frozen ")]
    return not any(may_be_in_loop(*line) for line in leading)


def may_be_in_loop(file: str, number: int) -> bool:
    loops = _loops_in("".join(linecache.getlines(file)))
    return loops is None or any(number in loop for loop in loops)


@functools.lru_cache(64)
def _loops_in(source: str) -> list[range] | None:
    try:
        tree = ast.parse(re.sub(r"\\[^N\n]", "__", source))  # Unknown escapes would warn again.
    except (SyntaxError, ValueError, RecursionError):
        return None
    loops = [node for node in ast.walk(tree) if isinstance(node, (*_LOOPS, ast.GeneratorExp))]
    return [range(n.lineno, (n.end_lineno or n.lineno) + 1) for n in loops] if source else None
