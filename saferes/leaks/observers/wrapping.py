"""Standing in for another library's function, so that a program cannot tell."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from saferes.native.wrapped_call import WrappedCall, called_directly

Wrapped = Callable[..., Any]
# Called with a call's first argument and its result.
CallObserver = Callable[[Any, Any], object]


class WatchedFunction(WrappedCall):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `inspect` and `unittest.mock`."""
        return type(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        name = vars(self).get("__qualname__", "")
        with contextlib.suppress(AttributeError):
            if operator.attrgetter(name)(sys.modules.get(self.__module__)) is self:
                return name
        return operator.getitem, ([self.__wrapped__], 0)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class WatchedMethod(WatchedFunction):
    """For what binds to an instance. A built-in function does not."""

    def __get__(self, instance: object, cls: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


called_directly(WatchedFunction, False)
called_directly(WatchedMethod, True)


def between(before: Wrapped | None, function: Wrapped, after: CallObserver | None) -> Any:
    binds = hasattr(type(function), "__get__") and not isinstance(function, types.MethodType)
    watched = (WatchedMethod if binds else WatchedFunction)(function, before, after)
    for name in functools.WRAPPER_ASSIGNMENTS:
        if hasattr(function, name):
            setattr(watched, name, getattr(function, name))
    return watched


def followed_by(function: Wrapped, observer: CallObserver) -> Any:
    return between(None, function, observer)


def preceded_by(function: Wrapped, observer: Wrapped) -> Any:
    """`observer` gets the same arguments."""
    return between(observer, function, None)


def watch_method(cls: type, name: str, before: Wrapped | None, after: CallObserver | None) -> None:
    """If `cls` itself defines it. Compiled classes refuse `setattr`."""
    (namespace,) = gc.get_referents(vars(cls))
    if name in namespace:
        namespace[name] = between(before, namespace[name], after)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
