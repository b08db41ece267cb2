"""Putting a callback after another library's function. Compiled, it adds no frame to the stack."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

Wrapped = Callable[..., Any]
# Called with a call's first argument and its result.
CallObserver = Callable[[Any, Any], object]


def followed_by(function: Wrapped, observer: CallObserver) -> Wrapped:
    def watched(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        observer(args[0] if args else None, result)
        return result

    return functools.wraps(function)(watched)


def preceded_by(function: Wrapped, observer: Wrapped) -> Wrapped:
    """`observer` gets the same arguments."""

    def watched(*args: Any, **kwargs: Any) -> Any:
        observer(*args, **kwargs)
        return function(*args, **kwargs)

    return functools.wraps(function)(watched)
