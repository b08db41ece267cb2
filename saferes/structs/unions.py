"""Instances whose fields share bytes. They remember which member was set, and what was read."""

from __future__ import annotations

import dataclasses
from typing import Any

from saferes.errors import ArgumentError
from saferes.structs.kinds import StructSpec
from saferes.structs.layout import spec_layout

ASSIGNED = "__saferes_assigned__"  # The names of the members that were set, in order.
READ = "__saferes_read__"  # The bytes that a download found.


def clashing(spec: StructSpec, given: list[str]) -> list[str]:
    """Those of the members `given` that share a byte with another."""
    if len(given) < 2:
        return []
    members = [each for each in spec_layout(spec, "cuda").members if each.name in given]
    return [
        a.name
        for a in members
        if any(a is not b and -a.type.size < a.offset - b.offset < b.type.size for b in members)
    ]


def install(spec: StructSpec) -> None:
    cls: Any = spec.cls
    members, initialise = spec.overlapping, cls.__init__
    if any(not each.init for each in dataclasses.fields(cls) if each.name in members):
        raise ArgumentError(f"{spec.name}: a length or a tag cannot be a member of a union.")

    def __init__(self: Any, /, **given: Any) -> None:
        if clash := clashing(spec, [name for name in given if name in members]):
            raise ArgumentError(f"{spec.name}() takes one of {', '.join(clash)}: they share bytes.")
        initialise(self, **(dict.fromkeys(members, _UNSET) | given))

    def __setattr__(self: Any, name: str, value: object) -> None:
        if value is _UNSET:
            return
        object.__setattr__(self, name, value)
        if name in members:
            earlier = vars(self).get(ASSIGNED, ())
            vars(self)[ASSIGNED] = (*(each for each in earlier if each != name), name)

    cls.__init__, cls.__setattr__ = __init__, __setattr__
    for name in members:
        setattr(cls, name, _UnsetMember(name))


class _UnsetMember:
    """In place of a member's default, which would be taken for its value."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        raise AttributeError(
            f"{owner.__name__}.{self.name} was not given. Only a download has every member."
        )


_UNSET = object()
