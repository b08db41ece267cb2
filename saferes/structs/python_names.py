"""Makes Python names of C's. Nothing else from a user's source gets into generated code."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Container, Iterable

# What an `IntEnum` has already.
_OF_ENUMS = frozenset({"name", "value", "mro", "is_integer", *dir(int)})


def python_name(name: str, taken: Container[str] = ()) -> str:
    """`name` itself wherever Python allows that, else with underscores."""
    name = unicodedata.normalize("NFKC", name)
    if not name.isidentifier():
        name = "_".join(re.findall(r"\w+", name, re.ASCII))
        name = name if name.isidentifier() else f"_{name}"
    name = re.sub(r"^__+", "_", name)  # Python would mangle it, or take it for one of its own.
    while keyword.iskeyword(name) or name in taken:
        name += "_" if name.strip("_") else "0"
    return name


def field_names(names: Iterable[str]) -> dict[str, str]:
    return _distinct(list(names), frozenset())


def constant_names(names: Iterable[str]) -> dict[str, str]:
    """`enum` keeps names such as `_this_` for itself."""
    listed = list(names)
    plain = map(python_name, listed)
    return _distinct(listed, _OF_ENUMS | {n for n in plain if re.fullmatch("_[^_](.*[^_])?_", n)})


def comment(text: str) -> str:
    return "# " + re.sub(r"[^ -~]", "?", text)


def _distinct(names: list[str], reserved: frozenset[str]) -> dict[str, str]:
    """A name that is fine as it is keeps its claim."""
    chosen = {name: name for name in names if python_name(name, reserved) == name}
    taken = {*reserved, *chosen}
    for name in names:
        if name not in chosen:
            chosen[name] = python_name(name, taken)
            taken.add(chosen[name])
    return chosen
