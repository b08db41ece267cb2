"""Subclasses that answer `isinstance` for the pyopencl class that they replace.

`queue.context` and other libraries give pyopencl's own objects, and a program that asks
`isinstance(x, cl.Context)` must still hear yes. That takes a metaclass, but nanobind refuses the
instances of a class that has one. So each compiled class has two subclasses: one for the
instances, and a front with the public name, which answers questions and passes on the rest.
"""

from __future__ import annotations

import abc
import functools
from types import FunctionType
from typing import TYPE_CHECKING, Any

from saferes.cl._core.cpython import derive_metaclass


def _is_instance(cls: type, value: object) -> bool:
    return type.__instancecheck__(vars(cls).get("_stands_for", cls), value)


def _is_subclass(cls: type, other: type) -> bool:
    return type.__subclasscheck__(vars(cls).get("_stands_for", cls), other)


class _Answering(abc.ABCMeta):  # So that a program's subclass may have abstract bases too.
    __instancecheck__ = _is_instance
    __subclasscheck__ = _is_subclass


def make_stand_in(name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
    """A subclass of the last of `bases`, with the same layout.

    nanobind allows one base, so the methods of the others are copied in. The layout lets an
    object that pyopencl made become one of ours by a change of `__class__`.
    """
    *mixins, original = bases
    members: dict[str, Any] = {}
    for mixin in reversed(mixins):
        for source in reversed(mixin.__mro__[:-1]):
            members.update(vars(source))
    members.pop("__dict__", None)
    members.pop("__weakref__", None)
    members |= {**namespace, "_stands_for": original}
    members["__doc__"] = namespace.get("__doc__") or original.__doc__
    if original.__dictoffset__:
        members["__slots__"] = ()
    meta: Any = _Answering if type(original) is type else type(original)
    return meta(name, (original,), members)


if TYPE_CHECKING:

    class StandIn(type): ...

else:
    StandIn = make_stand_in


@functools.cache
def _front_metaclass(base: Any) -> Any:
    def create(meta: Any, name: str, bases: tuple[Any, ...], members: Any, **options: Any) -> Any:
        if "_behind" in members:
            return base.__new__(meta, name, bases, members)
        # The program's own subclass, whose instances nanobind must accept.
        bases = tuple(parent._behind if type(parent) is meta else parent for parent in bases)
        return base(name, bases, members, **options)

    def set_member(front: Any, name: str, value: object) -> None:
        if not hasattr(front, name):
            # A new method must reach pyopencl's objects and subclasses too.
            setattr(front._stands_for, name, value)
        setattr(front._behind, name, value)
        base.__setattr__(front, name, value)

    def delete_member(front: Any, name: str) -> None:
        if vars(front._stands_for).get(name, front) is vars(front).get(name):
            delattr(front._stands_for, name)
        delattr(front._behind, name)
        base.__delattr__(front, name)

    def equals(front: Any, other: object) -> bool:
        behind = vars(other).get("_behind", other) if isinstance(other, type) else None
        return behind is front._behind

    methods: dict[str, Any] = {
        "__new__": create,
        "__call__": lambda front, /, *args, **kwargs: front._behind(*args, **kwargs),
        "__instancecheck__": _is_instance,
        "__subclasscheck__": _is_subclass,
        "__setattr__": set_member,
        "__delattr__": delete_member,
        "__eq__": equals,
        "__hash__": lambda front: hash(front._behind),
    }
    return derive_metaclass(base, methods)


@functools.cache
def refused_class(cls: type) -> Any:
    """A subclass of the stand-in `cls` whose instances pyopencl's compiled code does not accept."""
    members = {
        "_behind": cls,
        "__slots__": (),
        "__module__": cls.__module__,
        "__eq__": lambda self, other: self is other,
        "__ne__": lambda self, other: self is not other,
        "__hash__": lambda self: self._sr_hash,
    }
    return _front_metaclass(type(cls))(cls.__name__, (cls,), members)


def publish(namespace: dict[str, Any]) -> None:
    """Replace a module's compiled stand-ins by their fronts, and let pickle find its names."""
    for name, cls in list(namespace.items()):
        if isinstance(cls, FunctionType) and hasattr(cls, "__wrapped__"):
            cls.__module__, cls.__qualname__ = namespace["__name__"], name
        if isinstance(cls, type) and "_stands_for" in vars(cls):
            cls.__module__ = namespace["__name__"]
            if not isinstance(cls, _Answering):
                members = {**vars(cls), "_behind": cls}
                members.pop("__dict__", None)
                members.pop("__weakref__", None)
                namespace[name] = _front_metaclass(type(cls))(name, cls.__bases__, members)
