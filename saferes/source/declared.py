"""Looks a program's types up by the names that the user gives."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from saferes.errors import ArgumentError, UnsupportedError
from saferes.structs.ctype import CType, Enumeration, Scalar, Struct

_KEYWORDS = ("struct", "union", "enum")
# It goes into source, so it holds nothing that could end a declaration or start a comment.
_TYPE_NAME = re.compile(
    r"(?:::)?[A-Za-z_][\w: ]{0,500}(?:<[\w :<>,*&+\-.()\[\]]{0,2000}>[\w: ]{0,500})?", re.ASCII
)


class TypeSource(ABC):
    """The part of a `Build` that is the same on every backend."""

    @abstractmethod
    def type_names(self) -> list[str]: ...

    @abstractmethod
    def declared_types(self, names: Sequence[str]) -> dict[str, CType]: ...

    def typedefs(self) -> dict[str, str]:
        return {}

    def variable_type(self, name: str) -> CType | None:
        return None


def is_type_name(name: str) -> bool:
    return bool(_TYPE_NAME.fullmatch(name))


def checked_name(name: object) -> str:
    if isinstance(name, str) and is_type_name(name):
        return name
    raise ArgumentError(
        'the name of a type is text such as "Node", "struct node" or "ns::Box<float, 3>", '
        f"not {name!r:.200}"
    )


def without_source() -> UnsupportedError:
    return UnsupportedError(
        "a loaded binary does not describe its types. Ask a program that is built from the source, "
        "or from just its header: the classes serve for any program."
    )


def spelling_in(declared: Mapping[str, CType], name: str) -> str | None:
    """The key of an OpenCL C program's types that `name` means. A tag may lack its keyword."""
    name = " ".join(name.split())
    spellings = (name, *(f"{keyword} {name}" for keyword in _KEYWORDS))
    return next((spelling for spelling in spellings if spelling in declared), None)


def names_in(declared: Mapping[str, CType]) -> list[str]:
    """The shortest name of each of an OpenCL C program's types."""
    bare = {spelling: spelling.rpartition(" ")[2] for spelling in declared}
    return list(
        dict.fromkeys(
            name if declared.get(name, ctype) is ctype else spelling
            for (spelling, name), ctype in zip(bare.items(), declared.values(), strict=True)
        )
    )


def typedefs_in(declared: Mapping[str, CType]) -> dict[str, str]:
    """The first typedef of each of an OpenCL C program's tags."""
    found: dict[str, str] = {}
    for spelling, ctype in declared.items():
        named = ctype.enum if isinstance(ctype, Scalar) else ctype
        if " " not in spelling and isinstance(named, Struct | Enumeration):
            found.setdefault(named.name, spelling)
    return found
