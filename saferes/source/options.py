"""Compiler options, with macros and include folders told from the rest."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from saferes.errors import ArgumentError
from saferes.source.signature import Request

_WITH_VALUE = re.compile(
    r"(-[DUI]|--define-macro|--undefine-macro|--include-path)[=\s]?\s*(.*)", re.DOTALL
)
_SHORT = {"--define-macro": "-D", "--undefine-macro": "-U", "--include-path": "-I"}
_MACRO = re.compile(r"([A-Za-z_]\w*(?:\([\w\s,.]*\))?)(?:=(.*))?")
_SEVERAL = re.compile(r"\s(?:-[DUIOw]|--[a-z]|-[a-z]{2,}[-=_]|-W[a-z]|-lineinfo)")


@dataclass(frozen=True)
class CompilerOptions:
    directives: str  # `-D` and `-U` as lines of source, where spaces need no quoting.
    own_dirs: tuple[str, ...]  # Of the source files. Like the next, they are absolute.
    given_dirs: tuple[str, ...]
    flags: tuple[str, ...]

    @property
    def include_dirs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.own_dirs + self.given_dirs))


def parse_options(request: Request) -> CompilerOptions:
    """Takes `-DN=4`, `-D N=4` and `-D`, `N=4` alike, and several options in one string."""
    directives: list[str] = []
    folders = list(request.include_dirs)
    flags: list[str] = []
    words = _words(request.options)
    for word in words:
        match = _WITH_VALUE.fullmatch(word)
        if not match:
            flags += word.split(None, 1)
            continue
        flag, value = _SHORT.get(match[1], match[1]), match[2] or next(words, "")
        if not value:
            raise ArgumentError(f"the option {word} needs a value")
        if flag == "-I":
            folders.append(value.strip("\"'"))
        else:
            directives.append(_directive(flag, value))
    own = [os.path.dirname(name) for name, _ in request.sources if not name.startswith("<")]
    own_dirs, given_dirs = (tuple(map(os.path.abspath, some)) for some in (own, folders))
    return CompilerOptions("".join(directives), own_dirs, given_dirs, tuple(flags))


def _words(options: tuple[str, ...]) -> Iterator[str]:
    for option in options:
        if not isinstance(option, str) or "\0" in option:
            raise ArgumentError(f"a compiler option must be text such as '-DN=4', not {option!r}")
        try:
            yield from shlex.split(option) if _SEVERAL.search(option) else [option.strip()]
        except ValueError as error:
            raise ArgumentError(f"cannot split the options {option!r}: {error}") from None


def _directive(flag: str, value: str) -> str:
    match = _MACRO.fullmatch(value)
    if not match or value.endswith("\\") or "/*" in value or "\r" in value:
        raise ArgumentError(
            f"the option {flag + value!r} is not of the form {flag}NAME or -DNAME=value, "
            "on one line and without comments"
        )
    name, body = match[1], "1" if match[2] is None else match[2]
    undefine = f"#undef {name.partition('(')[0]}\n"
    return undefine if flag == "-U" else f"{undefine}#define {name} {body}\n"
