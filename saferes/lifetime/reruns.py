"""Warns when a script or a cell runs again, and the session from its last run is still open."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from saferes.errors import LeakWarning
from saferes.lifetime import authors, sites
from saferes.lifetime.sites import Stack

_warned: set[tuple[str, int]] = set()


def script_stack() -> Stack:
    """The stack from the innermost top-level code on: that of a script, a module or a cell."""
    stack = sites.callers()
    starts = [index for index, (code, _) in enumerate(stack) if code.co_name == "<module>"]
    return stack[starts[-1] :] if starts else ()


def warn_of_rerun(stack: Stack, still_open: Iterable[Stack]) -> None:
    if not stack or not any(_is_rerun(stack, earlier) for earlier in still_open if earlier):
        return
    file, line = authors.call_path(stack).line
    # A notebook gives each run of a cell a new file name.
    if (key := (_name_of(stack), line)) not in _warned:
        _warned.add(key)
        message = (
            f"the session that an earlier run of {sites.short_path(file)}:{line} opened is still "
            "open, with all its memory, and each run adds one. Open it with "
            "`with gpu.session() as s:`, or call s.release() before running this again."
        )
        warnings.warn_explicit(message, LeakWarning, file, line)


def _name_of(stack: Stack) -> str:
    code = stack[0][0]
    return code.co_filename if not code.co_filename.startswith("<") else str(hash(code))


def _is_rerun(stack: Stack, earlier: Stack) -> bool:
    lines = [sites.locate(site) for site in stack]
    if stack[0][0] is earlier[0][0]:
        # A function could also have been called twice by `map`.
        return stack == earlier and len(stack) == 1 and authors.runs_once(lines)
    numbers = [sites.locate(site)[1] for site in earlier]
    return _name_of(stack) == _name_of(earlier) and numbers == [number for _, number in lines]
