"""Subclasses that answer for the pyopencl class that they replace.

A class that must know that the drop-in called it cannot be pyopencl's own. Its stand-in compares
equal to that class, answers `isinstance` for it, and passes patches on to it. That takes a
metaclass, but nanobind refuses the instances of a class that has one. So each compiled class has
two subclasses: one for the instances, and a front with the public name.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Mapping
from types import FunctionType, MappingProxyType
from typing import TYPE_CHECKING, Any

from saferes.cl._core.cpython import derive_metaclass

_own_members = vars(type)["__dict__"].__get__
_CONSTRUCTORS = {"__init__", "from_int_ptr"}


class Redirected:
    """pyopencl's method with the drop-in's globals, for as long as nobody has replaced it."""

    def __init__(self, original: type, name: str, ours: Any) -> None:
        self._original, self._members, self._name, self._ours = original, vars(original), name, ours
        self._theirs: Any = None

        def for_either(value: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_ours = hasattr(type(value), "_stands_for")
            return (ours if is_ours else self._theirs)(value, *args, **kwargs)

        # A patch that wraps what it read from the class gets pyopencl's objects too.
        self._unbound = functools.wraps(ours)(for_either) if type(ours) is FunctionType else None

    def __get__(self, value: object, cls: type) -> Any:
        current = self._members.get(self._name, self)
        if current is not self._theirs:
            if current is self:
                return getattr(super(self._original, cls if value is None else value), self._name)
            if _code_of(current) != _code_of(self._ours):
                bind = getattr(type(current), "__get__", None)
                return current if bind is None else bind(current, value, cls)
            self._theirs = current
        return (value is None and self._unbound) or self._ours.__get__(value, cls)


def _code_of(method: object) -> object:
    return getattr(getattr(method, "__func__", method), "__code__", None)


def _original_of(cls: type) -> Any:
    """A program's subclass of a stand-in answers only for itself."""
    return _own_members(cls).get("_stands_for", cls)


def _keepers(cls: Any, name: str) -> list[Any]:
    """The classes that take a patch of `name`. Ours keep what the drop-in does its own way."""
    own = _own_members(cls)
    if "_stands_for" in own and (name not in own or type(own[name]) is Redirected):
        return [own["_stands_for"]]
    return [cls, own["_behind"]] if "_behind" in own else [cls]


def _all_members(cls: type) -> Mapping[str, Any]:
    """`vars(cls)`, from which `mock.patch` and its like learn what to put back."""
    own = _own_members(cls)
    if "_stands_for" not in own:
        return MappingProxyType(own)
    ours = {name: member for name, member in own.items() if type(member) is not Redirected}
    return MappingProxyType({**vars(own["_stands_for"]), **ours})


def _answers(base: Any) -> dict[str, Any]:
    """The members of a stand-in's metaclass, which derives from `base`."""

    def set_member(cls: type, name: str, value: object) -> None:
        for keeper in _keepers(cls, name):
            (base.__setattr__ if keeper is cls else setattr)(keeper, name, value)

    def delete_member(cls: type, name: str) -> None:
        for keeper in _keepers(cls, name):
            (base.__delattr__ if keeper is cls else delattr)(keeper, name)

    def equals(cls: type, other: object) -> Any:
        if not isinstance(other, type):
            return NotImplemented
        return _original_of(cls) is _original_of(other)

    return {
        "__instancecheck__": lambda cls, value: type.__instancecheck__(_original_of(cls), value),
        "__subclasscheck__": lambda cls, other: type.__subclasscheck__(_original_of(cls), other),
        "__setattr__": set_member,
        "__delattr__": delete_member,
        "__dict__": property(_all_members),
        "__eq__": equals,
        "__hash__": lambda cls: type.__hash__(_original_of(cls)),
    }


# From ABCMeta, so that a program's subclass may have abstract bases too.
_Answering: Any = type("_Answering", (abc.ABCMeta,), _answers(abc.ABCMeta))


def stand_in(original: type, members: Mapping[str, Any], *others: type) -> Any:
    """A subclass of `original` and of the `others`, the stand-ins of its bases.

    It has the layout of `original`, so that an object can pass between them by its `__class__`.
    """
    members = {**members, "__doc__": members.get("__doc__") or original.__doc__}
    members.pop("__dict__", None)
    members.pop("__weakref__", None)
    if original.__dictoffset__:
        members["__slots__"] = ()
    meta = _Answering if issubclass(_Answering, type(original)) else type(original)
    cls: Any = meta(members.get("__qualname__", original.__name__), (original, *others), members)
    if vars(cls).get("__hash__", True) is None:  # Python's doing, since it has an `__eq__`.
        del cls.__hash__
    cls._stands_for = original  # Only now: what a metaclass sets on a new class is no patch.
    return cls


def _from_class_statement(name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
    """The last base is the original. nanobind allows no other, so their methods are copied."""
    *mixins, original = bases
    members: dict[str, Any] = {}
    for mixin in reversed(mixins):
        for source in reversed(mixin.__mro__[:-1]):
            members.update(vars(source))
    return stand_in(original, {**members, "__doc__": None, **namespace})


if TYPE_CHECKING:

    class StandIn(type): ...

else:
    StandIn = _from_class_statement


@functools.cache
def _front_metaclass(base: Any) -> Any:
    def create(meta: Any, name: str, bases: tuple[Any, ...], members: Any, **options: Any) -> Any:
        if "_behind" in members:
            return base.__new__(meta, name, bases, members)
        # The program's own subclass, whose instances nanobind must accept.
        bases = tuple(parent._behind if type(parent) is meta else parent for parent in bases)
        return base(name, bases, members, **options)

    def construct(front: Any, /, *args: Any, **kwargs: Any) -> Any:
        value = front._behind(*args, **kwargs)
        if front._gives is not front._behind:
            value.__class__ = front._gives
        return value

    # No hash fits both the original and the class of our instances, so it follows the instances.
    methods: dict[str, Any] = {"__hash__": lambda front: hash(front._gives)}
    methods.update(__new__=create, __call__=construct)
    return derive_metaclass(base, _answers(base) | methods)


def _front(cls: Any) -> Any:
    members = dict(vars(cls))
    members.pop("__dict__", None)
    members.pop("__weakref__", None)
    methods = {name for name, member in members.items() if hasattr(member, "__get__")}
    # If only their making differs, the objects are of pyopencl's own class.
    members |= {"_behind": cls, "_gives": cls._stands_for if methods <= _CONSTRUCTORS else cls}
    return _front_metaclass(cls.__class__)(cls.__name__, cls.__bases__, members)


@functools.cache
def refused_class(cls: Any) -> Any:
    """A subclass of the stand-in `cls` whose instances pyopencl's compiled code does not accept."""
    members = {
        "_behind": cls,
        "_gives": cls,
        "_stands_for": cls._stands_for,
        "__slots__": (),
        "__module__": cls.__module__,
        "__eq__": lambda self, other: self is other,
        "__ne__": lambda self, other: self is not other,
        "__hash__": lambda self: self._sr_hash,
    }
    return _front_metaclass(cls.__class__)(cls.__name__, (cls,), members)


def publish(namespace: dict[str, Any]) -> None:
    """Replace a module's compiled stand-ins by their fronts, and let pickle find its names."""
    for name, cls in list(namespace.items()):
        if isinstance(cls, FunctionType) and hasattr(cls, "__wrapped__"):
            cls.__module__, cls.__qualname__ = namespace["__name__"], name
        if isinstance(cls, type) and "_stands_for" in vars(cls):
            cls.__module__ = namespace["__name__"]
            if not isinstance(cls, _Answering):
                namespace[name] = _front(cls)
