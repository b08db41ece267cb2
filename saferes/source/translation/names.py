"""What the names of an OpenCL C program mean, scope by scope, and what C++ calls them."""

from __future__ import annotations

import ctypes
import enum
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from saferes.source.tokens import Token

# The user's variables and types hide the built-in names, which hide CUDA's.
BUILT_IN, USER = "saferes_opencl", "saferes_program"
NAMESPACE = f"{BUILT_IN}::{USER}::"
RENAMED = "saferes_word_"  # Goes before names that C++ reserves.
ENUM = "saferes_enum_"  # With the index of its opening brace, the integer that an enum is.
# OpenCL's `long` is the type that `size_t` is the unsigned twin of. CUDA follows the host in that.
LONG = "long" if ctypes.sizeof(ctypes.c_long) == 8 else "long long"

ELEMENTS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double")
VECTOR_NAMES = frozenset(f"{element}{lanes}" for element in ELEMENTS for lanes in (2, 3, 4))
_SCALAR_NAMES = (
    "uchar ushort uint ulong size_t ptrdiff_t intptr_t uintptr_t cl_mem_fence_flags".split()  # noqa: SIM905
)
_FOREIGN_TYPE = re.compile(
    rf"(?:{'|'.join(ELEMENTS)})(?:8|16)|half(?:2|3|4|8|16)?|image\dd\w*_t|sampler_t|event_t"
)
_RESERVED = frozenset(
    """alignas alignof and and_eq assert bitand bitor catch char8_t char16_t char32_t class co_await
    co_return co_yield compl concept const_cast consteval constexpr constinit decltype delete
    dynamic_cast explicit export friend mutable namespace new noexcept not not_eq nullptr operator
    or or_eq protected public reinterpret_cast requires static_assert static_cast template this
    thread_local throw try typeid typename using virtual wchar_t xor xor_eq""".split()  # noqa: SIM905
)


def in_cpp(name: str) -> str:
    """What the translation calls a name of the user's."""
    return RENAMED + name if name in _RESERVED else name


class Role(enum.Enum):
    VALUE = enum.auto()  # A variable, a function or a constant.
    TYPE = enum.auto()
    VECTOR = enum.auto()
    TYPEOF = enum.auto()  # It may be a vector.
    EMPTY = enum.auto()  # A struct without members.


class Meaning(NamedTuple):
    role: Role
    spelling: str = ""  # In C++, if that is not the name itself.
    realigned: bool = False  # Whether it is a typedef with an alignment of its own.


@dataclass
class NameScope:
    is_struct: bool = False
    names: dict[str, Meaning] = field(default_factory=dict)
    tags: dict[str, Meaning] = field(default_factory=dict)
    # Tags and members. They hide outer names in C++, where C keeps them apart.
    hiding: set[str] = field(default_factory=set)


class Names:
    """`types` are declared ahead of the source."""

    def __init__(self, types: Iterable[str]) -> None:
        built_in = dict.fromkeys(_SCALAR_NAMES, Meaning(Role.TYPE))
        built_in |= dict.fromkeys(VECTOR_NAMES, Meaning(Role.VECTOR))
        given = dict.fromkeys(types, Meaning(Role.TYPE))
        self._scopes = [NameScope(names=built_in), NameScope(names=given)]

    @contextmanager
    def inside(self, scope: NameScope) -> Iterator[NameScope]:
        self._scopes.append(scope)
        yield scope
        self._scopes.pop()

    @property
    def current(self) -> NameScope:
        """Where C declares a name now. A struct is no scope there."""
        return next(scope for scope in reversed(self._scopes) if not scope.is_struct)

    def meaning(self, name: str) -> Meaning | None:
        return next((s.names[name] for s in reversed(self._scopes) if name in s.names), None)

    def is_type(self, name: str) -> bool:
        """True for a tag that is used without its keyword too, and for a type that is refused."""
        if meaning := self.meaning(name):
            return meaning.role is not Role.VALUE
        return bool(self.tag(name) or _FOREIGN_TYPE.fullmatch(name))

    def use(self, token: Token) -> Meaning | None:
        """Raises if C++ would take the name for something else."""
        name, hidden = token.text, False
        for scope in reversed(self._scopes):
            if name in scope.names:
                if hidden:
                    raise token.error(
                        f"the name {name} is not translated here, where a struct or a member of "
                        "that name is declared too; rename one"
                    )
                return scope.names[name]
            hidden |= name in scope.hiding
        if _FOREIGN_TYPE.fullmatch(name):
            raise token.error(f"the type {name} is not translated")
        return None

    def tag(self, name: str) -> Meaning | None:
        return next((s.tags[name] for s in reversed(self._scopes) if name in s.tags), None)

    def define_struct(self, tag: Token) -> None:
        name, innermost = tag.text, self._scopes[-1]
        if innermost.is_struct and self.tag(name) and name not in self.current.tags:
            raise tag.error(
                f"a second struct {name} is not translated inside another struct; rename one"
            )
        innermost.hiding.add(name)
        self.current.tags[name] = Meaning(Role.TYPE)
