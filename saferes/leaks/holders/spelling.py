"""A chain of references as the expression that a user would write."""

from __future__ import annotations

import contextlib
import itertools
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from saferes.leaks.holders import objects
from saferes.leaks.observers.base import MARK

_ANY = "[…]"
_ARRAY_PACKAGES = ("saferes", "pyopencl", "torch", "cupy", "numba", "cuda")
_OUR_ATTRIBUTES = (MARK, "_sr_sentinel", "_record")
# Other computed fields may change their object, or run the program's code.
_SAFE_FIELDS = ("__traceback__", "__context__", "__cause__", "args", "__defaults__")
_FRAME_FIELDS = ("gi_frame", "cr_frame", "ag_frame")
_MOST_STEPS = 12


def spell(chain: Sequence[object], fan_out: int, known: Mapping[int, str]) -> str:
    """`chain` starts with a namespace. The object at `fan_out` holds many such chains."""
    steps = []
    for index in range(1, len(chain)):
        if index - 1 > fan_out and _is_array(chain[index - 1], bool(fan_out)):
            steps.append(next(filter(None, (known.get(id(x)) for x in chain[index:])), ""))
            break
        step = known.get(id(chain[index]))
        steps.append(_step(chain, index, index - 1 == fan_out) if step is None else step)
    shown: list[str] = []
    for step, repeats in itertools.groupby(filter(None, steps)):
        count = len(list(repeats))
        shown.append(step * count if count <= 2 else f"{step}{step}…")
    if len(shown) > _MOST_STEPS:
        shown[_MOST_STEPS - 4 : -3] = [" … "]
    return "".join(shown)


def _is_array(value: object, or_subclass: bool) -> bool:
    """What lies inside one is of no use to the reader."""
    classes = objects.of_class(type(value), "__mro__") if or_subclass else [type(value)]
    return any(objects.package_of(cls) in _ARRAY_PACKAGES for cls in classes)


def _key_of(items: Iterable[tuple[Any, object]], child: object) -> Any:
    """A public name is preferred, as to a notebook's `_oh`, which is also `Out`."""
    keys = [key for key, value in list(items) if value is child]
    return min(keys, key=lambda key: type(key) is str and key.startswith("_"), default=None)


def _attribute(name: object) -> str:
    return f".{name}" if type(name) is str and name not in _OUR_ATTRIBUTES else ""


def _step(chain: Sequence[Any], index: int, is_one_of_many: bool) -> str:
    parent, child, above = chain[index - 1], chain[index], chain[index - 2]
    cls = type(parent)
    if issubclass(cls, dict) and (key := _key_of(dict.items(parent), child)) is not None:
        if index == 1:
            return _attribute(key)[1:]
        if objects.namespace_of(above) is parent:
            return _attribute(key)
        is_plain = type(key) is int or (type(key) is str and len(key) < 40)
        return f"[{key!r}]" if is_plain and not is_one_of_many else _ANY
    if cls is tuple and type(above) is types.FunctionType and above.__closure__ is parent:
        name = _key_of(zip(above.__code__.co_freevars, chain[index - 1], strict=True), child)
        return f" → {above.__code__.co_name}(): {name}"
    if (frame := _frame_of(parent)) is not None:
        variables = (objects.locals_of(frame) or {}).items()
        name = _key_of(variables, child) or _key_of(variables, _contents(child))
        return f" → {frame.f_code.co_name}(): {name}" if name else ""
    if child is objects.namespace_of(parent) or cls is types.TracebackType:
        return ""
    if name := _key_of(dict.items(objects.namespace_of(parent)), child) or _field_of(parent, child):
        return _attribute(name)
    if child is cls:
        return ".__class__"
    if cls is objects.LRU_CACHE and type(child) is dict and objects.limit_of(parent) is None:
        return ""
    if cls is tuple and not is_one_of_many:
        return f"[{_key_of(enumerate(parent), child)}]"
    return "" if objects.length_of(parent) is None else _ANY


def _contents(value: Any) -> object:
    with contextlib.suppress(ValueError):  # An empty cell.
        return value.cell_contents if type(value) is types.CellType else value
    return value


def _frame_of(value: Any) -> types.FrameType | None:
    if type(value) is types.FrameType:
        return value
    fields = objects.c_fields(type(value)) if objects.package_of(type(value)) == "builtins" else {}
    return next((fields[name].__get__(value) for name in _FRAME_FIELDS if name in fields), None)


def _field_of(parent: object, child: object) -> str | None:
    for name, field in objects.c_fields(type(parent)).items():
        if type(field) is types.MemberDescriptorType or name in _SAFE_FIELDS:
            with contextlib.suppress(AttributeError):  # An empty slot.
                if field.__get__(parent) is child:
                    return None if name == "__closure__" else name
    return None
