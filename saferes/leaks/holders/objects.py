"""Reading any object without `isinstance`, `getattr`, `==` or `hash`, which run its code."""

from __future__ import annotations

import collections
import functools
import gc
import inspect
import re
import sys
import types
from typing import Any

from saferes.lifetime import authors
from saferes.native.variables import variables_of

LRU_CACHE: Any = type(functools.lru_cache(len))
_LIMIT = re.compile(r"(_|_\w+__)?maxsize")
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


def locals_of(frame: types.FrameType) -> dict[str, object] | None:
    """None if they cannot be read. Top-level code has only its globals."""
    return variables_of(frame) if frame.f_code.co_flags & inspect.CO_OPTIMIZED else {}


def length_of(value: Any) -> int | None:
    if type(value) is LRU_CACHE:
        return int(LRU_CACHE.cache_info(value).currsize)
    for cls in (list, dict, tuple, set, frozenset, collections.deque):
        if issubclass(type(value), cls):
            return int(cls.__len__(value))
    return None


def _is_librarys_container(cls: type) -> bool:
    """A `maxsize` that the user's own class sets may mean anything."""
    init = of_class(cls, "__dict__").get("__init__")
    if type(init) is not types.FunctionType:
        return False
    names = (*init.__code__.co_varnames, *init.__code__.co_names)
    file = authors.file_of(sys.modules.get(module_of(cls)))
    return any(map(_LIMIT.fullmatch, names)) and authors.is_installed(file)


def limit_of(value: Any) -> int | None:
    """How much a `deque`, a `functools` cache, a queue or a library's cache class takes at most."""
    limits: list[object]
    if type(value) is LRU_CACHE:
        limits = [LRU_CACHE.cache_info(value).maxsize]
    elif issubclass(type(value), collections.deque):
        limits = [vars(collections.deque)["maxlen"].__get__(value)]
    else:
        is_librarys = any(map(_is_librarys_container, of_class(type(value), "__mro__")))
        fields = list(dict.items(namespace_of(value))) if is_librarys else []
        limits = [limit for name, limit in fields if type(name) is str and _LIMIT.fullmatch(name)]
    return next((limit for limit in limits if type(limit) is int and limit > 0), None)
