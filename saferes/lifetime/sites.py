"""The line of the user's program that asked for something."""

from __future__ import annotations

import bisect
import contextlib
import functools
import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from saferes.native.call_site import innermost_outside, stack_key

# Code and instruction offset. Finding the line is slow, so it waits until someone asks.
Site = tuple[CodeType, int]
Stack = tuple[Site, ...]  # Outermost first.

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_skipped: tuple[str, ...] = (PACKAGE_FOLDER, "<saferes", contextlib.__file__)
NO_LINE: Site = (compile("", "<no line of the program>", "exec"), 0)  # As under `atexit`.

_stack_users = 0
_stacks_taken = 0
_listener: Callable[[Stack], int] | None = None
_listener_due = 0

_MAX_TABLES = 1024
_MAX_STACKS = 4096
# The offsets at which lines start, and those lines. By `id`, since a code object is slow to hash.
_tables: dict[int, tuple[CodeType, list[int], list[int]]] = {}


class StackMemo:
    """Remembers what `describe` made of each stack, so that a loop pays for that once."""

    def __init__(self, describe: Callable[[Stack], Any]) -> None:
        self._describe = describe
        self._known: dict[int, tuple[Any, Stack]] = {}  # The stack keeps the key's code alive.

    def here(self) -> Any:
        key = stack_key()
        entry = self._known.get(key)
        if entry is None:
            if len(self._known) >= _MAX_STACKS:
                self._known.clear()
            stack = whole_stack()
            entry = self._known[key] = self._describe(stack), stack
        return entry[0]


def whole_stack() -> Stack:
    found = []
    frame: FrameType | None = None
    with contextlib.suppress(ValueError):  # Compiled code has no frames of its own.
        frame = sys._getframe(0)
    while frame is not None:
        found.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(reversed(found))


def without_skipped(stack: Stack) -> Stack:
    return tuple(site for site in stack if not site[0].co_filename.startswith(_skipped))


_callers = StackMemo(without_skipped)


def skip(prefix: str) -> None:
    """Blame the callers of the code whose path starts with `prefix`, as for saferes itself."""
    global _skipped, _callers
    if prefix not in _skipped:
        _skipped += (prefix,)
        _callers = StackMemo(without_skipped)


def want_stacks(change: int) -> None:
    """Add 1 to have every resource made with its whole stack, and -1 afterwards."""
    global _stack_users
    _stack_users += change


def stacks_wanted() -> bool:
    return _stack_users > 0


def listen(listener: Callable[[Stack], int] | None) -> None:
    """Call `listener` with the next stack that is taken. It gives how many to let pass then."""
    global _listener, _listener_due
    _listener, _listener_due = listener, 0


def stacks_taken() -> int:
    """While stacks are wanted, this counts the resources that are made."""
    return _stacks_taken


def caller() -> Site:
    """The innermost line on the stack that is not skipped."""
    return innermost_outside(_skipped) or NO_LINE


def callers() -> Stack:
    """Every line on the stack that is not skipped."""
    return count_stack(_callers.here())


def count_stack(stack: Stack) -> Stack:
    """For a stack that was read for a new resource."""
    global _stacks_taken, _listener_due
    _stacks_taken += 1
    if _listener is not None and _stacks_taken >= _listener_due:
        _listener_due = _stacks_taken + _listener(stack)
    return stack


@functools.lru_cache(_MAX_STACKS)
def site_at(file: str, line: int) -> Site:
    """For a line that is known only by its number. Line 0 stands for a whole C library."""
    return NO_LINE[0].replace(co_filename=file, co_firstlineno=line), -1


def locate(site: Site) -> tuple[str, int]:
    """The file and line of `site`."""
    code, offset = site
    table = _tables.get(id(code))
    if table is None:
        if len(_tables) >= _MAX_TABLES:
            _tables.clear()
        starts, lines = [-1], [code.co_firstlineno]
        for start, _, line in code.co_lines():
            starts.append(start)
            lines.append(code.co_firstlineno if line is None else line)
        table = _tables[id(code)] = (code, starts, lines)
    return code.co_filename, table[2][bisect.bisect(table[1], offset) - 1]


def short_path(file: str) -> str:
    """`file` relative to the working directory when it lies below it."""
    with contextlib.suppress(OSError):
        return file.removeprefix(os.path.join(os.getcwd(), ""))
    return file


def show(site: Site) -> str:
    file, line = locate(site)
    return f"{short_path(file)}:{line}"
