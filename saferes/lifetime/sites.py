"""The line of the user's program that asked for something."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from types import CodeType, FrameType

# Code and instruction offset. Finding the line is slow, so it waits until someone asks.
Site = tuple[CodeType, int]

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_skipped: tuple[str, ...] = (PACKAGE_FOLDER, "<saferes", contextlib.__file__)


def skip_folder(folder: str) -> None:
    """Blame the callers of the code in `folder`, as for saferes itself."""
    global _skipped
    prefix = os.path.join(folder, "")
    if prefix not in _skipped:
        _skipped += (prefix,)


def caller() -> Site:
    """The innermost line on the stack that is not library code."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_skipped) and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def callers() -> tuple[Site, ...]:
    """Every line on the stack that is not library code, outermost first."""
    found = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_skipped):
            found.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(reversed(found))


def interrupted_saferes() -> bool:
    """Whether foreign code, such as a finalizer, called saferes from inside saferes."""
    left_package = False
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        ours = frame.f_code.co_filename.startswith((PACKAGE_FOLDER, "<saferes"))
        if ours and left_package:
            return True
        left_package = left_package or not ours
        frame = frame.f_back
    return False


def locate(site: Site) -> tuple[str, int]:
    """The file and line of `site`."""
    # Code objects compare equal across files, so the file stays out of the cached part.
    return site[0].co_filename, _line(*site)


@functools.lru_cache(maxsize=4096)
def _line(code: CodeType, offset: int) -> int:
    for start, end, line in code.co_lines():
        if start <= offset < end and line is not None:
            return line
    return code.co_firstlineno


def short_path(file: str) -> str:
    """`file` relative to the working directory when it lies below it."""
    with contextlib.suppress(OSError):
        return file.removeprefix(os.path.join(os.getcwd(), ""))
    return file


def show(site: Site) -> str:
    file, line = locate(site)
    return f"{short_path(file)}:{line}"
