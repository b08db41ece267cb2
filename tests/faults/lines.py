"""Doing something just before a chosen line of saferes runs."""

import contextlib
import inspect
import os
import sys

import saferes

_PACKAGE = os.path.dirname(saferes.__file__)
_FOLDERS = tuple(os.path.join(_PACKAGE, name) for name in ("lifetime", "runtime", "backends"))


@contextlib.contextmanager
def traced(on_line):
    """Call `on_line((file, line))` before each line of the code that owns things."""

    def on_event(frame, event, argument):
        if event == "line":
            on_line((frame.f_code.co_filename, frame.f_lineno))
        return on_event

    def on_call(frame, event, argument):
        code = frame.f_code
        # A half-used generator expression is closed by its destructor, where nothing can be raised.
        is_expression = code.co_flags & inspect.CO_GENERATOR and code.co_name == "<genexpr>"
        ours = code.co_filename.startswith((*_FOLDERS, "<saferes"))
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
