"""Calling a function between two others. Compiled, it leaves no trace in stacks or tracebacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

AnyCall = Callable[..., Any]


class WrappedCall:
    """`before` gets the same arguments. `after` gets the first one, or None, and the result."""

    def __init__(self, function: AnyCall, before: AnyCall | None, after: AnyCall | None) -> None:
        self.__wrapped__, self._before, self._after = function, before, after

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._before is not None:
            self._before(*args, **kwargs)
        result = self.__wrapped__(*args, **kwargs)
        if self._after is not None:
            self._after(args[0] if args else None, result)
        return result


def called_directly(cls: type, is_method: bool) -> None:
    """Compiled, it spares calls of this subclass their argument tuples and bound methods."""
