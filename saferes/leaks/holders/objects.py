"""Reading any object without `isinstance`, `getattr`, `==` or `hash`, which run its code."""

from __future__ import annotations

import collections
import functools
import gc
import inspect
import sys
import threading
import types
from typing import Any

LRU_CACHE: Any = type(functools.lru_cache(len))
_C_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)


def of_class(cls: type, name: str) -> Any:
    """A field that `type` itself defines, such as `__mro__`."""
    return type.__dict__[name].__get__(cls)


def package_of(cls: type) -> str:
    return module_of(cls).partition(".")[0]


def module_of(cls: type) -> str:
    try:
        name = of_class(cls, "__module__")
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def c_fields(cls: type) -> dict[str, Any]:
    """The descriptors of its slots, and of its fields in C."""
    members = (list(of_class(base, "__dict__").items()) for base in of_class(cls, "__mro__")[::-1])
    return {name: m for items in members for name, m in items if issubclass(type(m), _C_FIELDS)}


def namespace_of(value: Any) -> dict[Any, Any]:
    if issubclass(type(value), type):
        (found,) = gc.get_referents(of_class(value, "__dict__"))
    else:
        field = c_fields(type(value)).get("__dict__")
        found = None if field is None else field.__get__(value)
    return found if issubclass(type(found), dict) else {}


def locals_of(frame: types.FrameType) -> dict[str, object]:
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    snapshot = frame.f_locals
    found = dict(snapshot)
    # Before Python 3.13 the frame keeps the snapshot, and with it what the function drops later.
    # A tracer would write an emptied one back, and the program may hold it too.
    is_traced = frame.f_trace or sys.getprofile() or threading.getprofile()
    holders = sys.getrefcount(snapshot) - sys.getrefcount(found)
    if type(snapshot) is dict and not is_traced and holders <= 1:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return found


def length_of(value: Any) -> int | None:
    if type(value) is LRU_CACHE:
        return int(LRU_CACHE.cache_info(value).currsize)
    for cls in (list, dict, tuple, set, frozenset, collections.deque):
        if issubclass(type(value), cls):
            return int(cls.__len__(value))
    return None


def limit_of(value: Any) -> int | None:
    """How much a `deque`, a `functools` cache, a queue or a library's cache class takes at most."""
    limits: list[object]
    if type(value) is LRU_CACHE:
        limits = [LRU_CACHE.cache_info(value).maxsize]
    elif issubclass(type(value), collections.deque):
        limits = [vars(collections.deque)["maxlen"].__get__(value)]
    else:
        fields = list(dict.items(namespace_of(value)))
        limits = [limit for name, limit in fields if type(name) is str and name.endswith("maxsize")]
    return next((limit for limit in limits if type(limit) is int and limit > 0), None)
