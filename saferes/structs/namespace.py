"""Finds what the names in a quoted annotation mean, also for a class made inside a function."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, ForwardRef, get_args


class Namespace:
    """The names that one class's annotations use.

    It copies only those from the defining function, whose frame would pin every other local.
    """

    def __init__(self, cls: type, annotations: Iterable[object], frame: FrameType) -> None:
        self._wanted = _quoted_names(annotations)
        self._place = (frame.f_code, frame.f_lineno)
        self._locals: dict[str, object] = {}
        self._globals = frame.f_globals
        if self._globals.get("__name__") != cls.__module__ != "builtins":
            self._globals = getattr(sys.modules.get(cls.__module__), "__dict__", self._globals)
        if self._wanted - {cls.__name__}:
            for outer in reversed(list(_enclosing(cls, frame))):
                found = outer.f_locals
                self._locals |= {name: found[name] for name in self._wanted if name in found}
        self._locals[cls.__name__] = cls
        self._wanted.discard(cls.__name__)

    def offer(self, cls: type, frame: FrameType) -> None:
        """Learn of a class that the same function defines further down."""
        code, line = self._place
        is_new = cls.__name__ not in self._locals
        if cls.__name__ in self._wanted and frame.f_code is code:  # noqa: SIM102
            if is_new or frame.f_lineno > line:
                self._wanted.discard(cls.__name__)
                self._locals[cls.__name__] = cls

    def evaluate(self, text: str) -> Any:
        return eval(text, self._globals, self._locals)


def _enclosing(cls: type, frame: FrameType) -> Iterator[FrameType]:
    """The running functions and class bodies around the class statement, innermost first."""
    outer: FrameType | None = frame
    while outer is not None:
        around = outer is frame or cls.__qualname__.startswith(outer.f_code.co_qualname + ".")
        if around and outer.f_locals is not outer.f_globals:
            yield outer
        outer = outer.f_back


def _quoted_names(annotations: Iterable[object]) -> set[str]:
    names: set[str] = set()
    pending = list(annotations)
    for part in pending:
        text = part.__forward_arg__ if isinstance(part, ForwardRef) else part
        if isinstance(text, str):
            names.update(re.findall(r"[^\W\d]\w*", text))
        else:
            pending += get_args(part)
    return names
