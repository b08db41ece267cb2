"""Reading the stack."""

from __future__ import annotations

import sys
from types import CodeType


def innermost_outside(folders: tuple[str, ...]) -> tuple[CodeType, int] | None:
    """The code and the instruction of the innermost frame whose file is in none of `folders`."""
    frame = sys._getframe(0).f_back
    while frame is not None:
        if not frame.f_code.co_filename.startswith(folders):
            return frame.f_code, frame.f_lasti
        frame = frame.f_back
    return None


def stack_key() -> int:
    """A number that tells this stack from every other, for as long as their code objects live."""
    parts: list[int] = []
    frame = sys._getframe(0).f_back
    while frame is not None:
        parts += id(frame.f_code), frame.f_lasti
        frame = frame.f_back
    return hash(tuple(parts))
