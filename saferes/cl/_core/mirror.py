"""pyopencl's submodules under the drop-in's name.

A module that makes device objects is run a second time, from pyopencl's own code, with its imports
of pyopencl pointed at the drop-in. The installed pyopencl is not changed. Of the classes, those
whose methods would reach the drop-in get a stand-in, and the others are pyopencl's own.
"""

from __future__ import annotations

import builtins
import enum
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pytools.persistent_dict import WriteOncePersistentDict

from saferes.cl._core.standin import Redirected, stand_in

_ROOT = "saferes.cl"
ModuleGlobals = dict[str, Any]


@functools.cache
def _counterpart(name: str) -> ModuleType:
    ours = _ROOT + name.removeprefix("pyopencl")
    return importlib.import_module(ours if importlib.util.find_spec(ours) else name)


def _import(
    name: str,
    importer: Mapping[str, object] | None = None,
    names: Mapping[str, object] | None = None,
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> ModuleType:
    if level or name.partition(".")[0] != "pyopencl":
        return __import__(name, importer, names, fromlist, level)
    module = _counterpart(name)
    return module if fromlist else sys.modules[_ROOT]


_BUILTINS = {**vars(builtins), "__import__": _import}


def _original(namespace: ModuleGlobals) -> ModuleType:
    return importlib.import_module("pyopencl" + namespace["__name__"].removeprefix(_ROOT))


def _must_be_shared(cls: object) -> bool:
    """Errors, enumerations and markers are compared by identity, also across the two copies."""
    if not isinstance(cls, type):
        return False
    members = [name for name in vars(cls) if name == "__init__" or not name.startswith("__")]
    return issubclass(cls, BaseException | enum.Enum) or (cls.__base__ is object and not members)


def _names_in(value: object) -> Iterator[str]:
    """The globals, attributes and modules that a method names, also beneath its decorators."""
    value = getattr(value, "__func__", value)
    if isinstance(value, CodeType):
        yield from value.co_names
        for constant in value.co_consts:
            yield from _names_in(constant)
    elif isinstance(value, FunctionType):
        yield from _names_in(value.__code__)
        yield from _names_in(getattr(value, "__wrapped__", None))


def _redirected(original: type, copies: Mapping[str, Any], ours: ModuleGlobals) -> dict[str, Any]:
    """Those `copies` of the methods of `original` that do something else with `ours` as globals."""
    theirs, members = vars(_original(ours)), {}
    for name, copy in copies.items():
        used = set(_names_in(copy))
        differs = any(n.startswith("pyopencl") or ours.get(n) is not theirs.get(n) for n in used)
        if differs and "super" not in used:  # That would look for the copy among the bases.
            members[name] = Redirected(original, name, copy)
    return members


def mirror(namespace: ModuleGlobals, **refiners: Callable[[type, dict[str, Any]], None]) -> None:
    """Fill a module's `namespace`. `refiners` may change the members of a class's stand-in."""
    original = _original(namespace)
    copies = []

    def build_class(body: Any, name: str, /, *bases: Any, **options: Any) -> Any:
        theirs = vars(original).get(body.__qualname__)
        if _must_be_shared(theirs):
            return theirs
        copy = builtins.__build_class__(body, name, *bases, **options)
        if isinstance(theirs, type):
            copies.append((name, copy, theirs))
        return copy

    loader: Any = original.__loader__
    namespace["__builtins__"] = {**_BUILTINS, "__build_class__": build_class}
    exec(loader.get_code(original.__name__), namespace)
    for name, copy, theirs in copies:
        members = _redirected(theirs, vars(copy), namespace)
        if name in refiners:
            refiners[name](copy, members)
        bases = [namespace.get(base.__name__) for base in copy.__bases__]
        ours: Any = [base for base in bases if hasattr(base, "_stands_for")]
        if members or ours:
            theirs = stand_in(theirs, {**members, "__module__": namespace["__name__"]}, *ours)
        namespace |= {alias: theirs for alias, value in namespace.items() if value is copy}
    for name, value in list(namespace.items()):
        if isinstance(value, WriteOncePersistentDict):
            # These caches on disk hold pickled objects, which name the module of their class.
            namespace[name] = WriteOncePersistentDict(
                f"saferes-{value.identifier}",
                key_builder=value.key_builder,
                in_mem_cache_size=0,
                safe_sync=False,
            )


class _Forwarding(ModuleType):
    def __reduce__(self) -> tuple[Callable[[str], ModuleType], tuple[str]]:
        """cloudpickle sends a function's modules to workers by name, but only plain ones."""
        return importlib.import_module, (self.__name__,)

    def __setattr__(self, name: str, value: object) -> None:
        """Replacing one of pyopencl's settings or functions must reach the code that reads it."""
        theirs = vars(_original(vars(self)))
        forwarded = name in theirs and name in vars(self) and theirs[name] is vars(self)[name]
        if forwarded and not name.startswith("__"):
            theirs[name] = value
        super().__setattr__(name, value)


def forward(namespace: ModuleGlobals, rebind: Sequence[str] = ()) -> None:
    """Give a module's `namespace` pyopencl's own objects, for the names that it lacks.

    The functions and classes in `rebind` are copied so that they import from the drop-in.
    """
    original = _original(namespace)
    submodules = set()
    for name, value in vars(original).items():
        if getattr(value, "__name__", None) == f"{original.__name__}.{name}":
            submodules.add(name)
        elif not name.startswith("__") or name == "__all__":
            namespace.setdefault(name, value)

    def find(name: str) -> Any:
        """A submodule, which pyopencl's own imports may have loaded unasked, or a late name."""
        ours = f"{namespace['__name__']}.{name}"
        if "__path__" in namespace and name.isidentifier() and importlib.util.find_spec(ours):
            return importlib.import_module(ours)
        if name.startswith("__"):
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return getattr(original, name)

    sys.modules[namespace["__name__"]].__class__ = _Forwarding
    namespace["__getattr__"] = find
    namespace["__dir__"] = lambda: sorted({*namespace, *submodules})
    if rebind:
        namespace["__builtins__"] = _BUILTINS
    for name in rebind:
        if name in namespace:
            namespace[name] = _rebound(namespace[name], namespace)


def _rebound(value: Any, namespace: ModuleGlobals) -> Any:
    if isinstance(value, FunctionType):
        copy = FunctionType(value.__code__, namespace, None, value.__defaults__, value.__closure__)
        copy.__kwdefaults__ = value.__kwdefaults__
        functools.update_wrapper(copy, value)
        copy.__module__ = namespace["__name__"]
        return copy
    methods = {name: method for name, method in vars(value).items() if type(method) is FunctionType}
    copies = {name: _rebound(method, namespace) for name, method in methods.items()}
    members = _redirected(value, copies, namespace)
    return stand_in(value, {**members, "__module__": namespace["__name__"]})
