"""Spells the path of a field for an error message."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeAlias

from saferes.structs import kinds
from saferes.structs.ctype import Array, CType, Struct

# The step to a value, after the trail of its parent. Strings would be quadratic on a chain.
Trail: TypeAlias = "tuple[Trail | None, str]"

_STEPS_SHOWN = 8


def root_name(type_name: str) -> str:
    """`KdTree` gives `kd_tree`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type_name).lower()


def joined(given: Iterable[str]) -> str:
    steps = list(given)
    if (hidden := len(steps) - 2 * _STEPS_SHOWN) > 1:
        steps[_STEPS_SHOWN:-_STEPS_SHOWN] = [f".<{hidden:,} more>"]
    return "".join(steps)


def steps_of(trail: Trail | None) -> list[str]:
    steps = []
    while trail is not None:
        trail, step = trail
        steps.append(step)
    return steps[::-1]


def spell(trail: Trail | None) -> str:
    return joined(steps_of(trail))


def steps_in(item: CType, is_list: bool, offset: int, until: CType | None = None) -> list[str]:
    """To the pointer at `offset` in one `item` or a list of them, or to the struct `until`."""
    ctype = Array(item, 0, 0) if is_list else item
    steps = []
    while ctype is not until:
        if isinstance(ctype, Array):
            index, offset = divmod(offset, ctype.item.size)
            ctype, step = ctype.item, f"[{index}]"
        elif isinstance(ctype, Struct):
            member = next(m for m in ctype.members if 0 <= offset - m.offset < m.type.size)
            ctype, offset, step = member.type, offset - member.offset, "." + member.name
        else:
            break
        steps.append(step)
    return steps


def steps_to(root: object, name: str, is_wanted: Callable[[object], bool]) -> list[str] | None:
    """The shortest way through downloaded structs, which may be half built."""
    pending: deque[tuple[Trail, object]] = deque([((None, name), root)])
    seen = set()
    while pending:
        trail, value = pending.popleft()
        if is_wanted(value):
            return steps_of(trail)
        if id(value) in seen:
            continue
        seen.add(id(value))
        if spec := kinds.spec_of(type(value)):
            held = vars(value)
            pending += [((trail, "." + each), held[each]) for each in spec.fields if each in held]
        elif isinstance(value, list):
            pending += [((trail, f"[{index}]"), item) for index, item in enumerate(value)]
    return None
