"""Doing something just before a chosen line of saferes runs."""

import contextlib
import dis
import functools
import inspect
import linecache
import os
import re
import sys

import saferes

_PACKAGE = os.path.dirname(saferes.__file__)
_FOLDERS = tuple(os.path.join(_PACKAGE, name) for name in ("lifetime", "runtime", "backends"))

# Python runs no signal handler just before leaving a lock. Nor does it at a line that does nothing,
# such as `try:`, where an exception would skip the `finally`.
_LOCK_EDGE = re.compile(
    r"\s*([\w.]+\.leave\(\)|with [\w., ]*(lock|staging|compiling|first, second):)$"
)
_NOTHING = dis.opmap["NOP"]


@functools.cache
def can_be_interrupted(place):
    return not _LOCK_EDGE.match(linecache.getline(*place))


@contextlib.contextmanager
def traced(on_line):
    """Call `on_line((file, line))` before each line of the code that owns things.

    Compiled code has no lines, so its users are marked `interpreted`.
    """

    def on_event(frame, event, argument):
        place = frame.f_code.co_filename, frame.f_lineno
        is_idle = frame.f_code.co_code[frame.f_lasti] == _NOTHING
        if event == "line" and not is_idle and can_be_interrupted(place):
            on_line(place)
        return on_event

    def on_call(frame, event, argument):
        code = frame.f_code
        # A half-used generator expression is closed by its destructor, where nothing can be raised.
        is_expression = code.co_flags & inspect.CO_GENERATOR and code.co_name == "<genexpr>"
        ours = code.co_filename.startswith(_FOLDERS)
        return on_event if ours and not is_expression else None

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)


def lines_of(work):
    """The lines that `work()` runs, in order, with repeats."""
    lines = []
    with traced(lines.append):
        work()
    return lines


def at_line(place, visit, action):
    """A block that runs `action()` at the `visit`th time that it comes to `place`."""

    def on_line(here):
        nonlocal visit
        if here == place:
            visit -= 1
            if visit == 0:
                action()

    return traced(on_line)


def show(place):
    return f"{os.path.relpath(place[0], _PACKAGE)}:{place[1]}"
