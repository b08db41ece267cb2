"""Finds the user's headers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from saferes.errors import ArgumentError
from saferes.source.dialect import read_file
from saferes.source.tokens import LogicalLine, Token, line_directive, lines, spell

_ASKS = {"include", "include_next", "__has_include"}


class Headers(NamedTuple):
    texts: dict[str, str]  # By path.
    complete: bool  # Whether plain `#include`s are all that asks for a file.
    by_macro: dict[str, set[str]]  # The paths that each name in a macro may mean.
    absent: set[str]  # Where a header was looked for in vain.

    def changes(self) -> set[str]:
        """The files that are no longer as they were found."""
        edited = {path for path, text in self.texts.items() if _text_of(path) != text}
        return edited | set(filter(os.path.isfile, self.absent))


def _text_of(path: str) -> str | None:
    try:
        return read_file(path)
    except ArgumentError:
        return None


def find_header(named: Sequence[Token], includer: str, folders: Sequence[str]) -> str | None:
    """The file that `#include` followed by `named` means, if it is the user's."""
    found = filter(os.path.isfile, _places(named, includer, folders))
    return next(map(os.path.abspath, found), None)


def _places(named: Sequence[Token], includer: str, folders: Sequence[str]) -> list[str]:
    name = spell(named)
    beside = [os.path.dirname(includer)] if name.startswith('"') else []
    # Text has no folder, so the working one stands in, and comes last.
    search = [*folders, *beside] if includer.startswith("<") else [*beside, *folders]
    return [os.path.join(folder, name[1:-1]) for folder in search]


def is_header_name(tokens: Sequence[Token]) -> bool:
    return bool(tokens) and tokens[0].text[0] in '"<'


def reachable_headers(text: str, file: str, folders: Sequence[str]) -> Headers:
    """Each header that `text` may include or test for, whatever its `#if`s decide.

    A macro is followed only to a name that it spells out whole.
    """
    texts: dict[str, str] = {}
    by_macro: dict[str, set[str]] = {}
    bodies: dict[str, list[list[Token]]] = {}
    computed: list[tuple[list[Token], str]] = []
    absent: set[str] = set()
    complete = True
    waiting = [(text, file)]

    def follow(named: Sequence[Token], includer: str) -> str | None:
        places = map(os.path.abspath, _places(named, includer, folders))
        absent.update(takewhile(lambda place: not os.path.isfile(place), places))
        if (path := find_header(named, includer, folders)) and path not in texts:
            texts[path] = read_file(path)
            waiting.append((texts[path], path))
        return path

    while waiting:
        text, file = waiting.pop()
        for line in _directives(text, file):
            word, rest = line.tokens[1].text, line.tokens[2:]
            if word == "include" and is_header_name(rest):
                follow(rest, file)
                continue
            complete &= not any(token.text in _ASKS for token in line.tokens)
            if word == "define" and rest:
                bodies.setdefault(rest[0].text, []).append(rest[1:])
            computed += [(operand, file) for operand in _operands(line.tokens)]
        for operand, includer in () if waiting else computed:
            for named in _spelled_names(operand, bodies):
                if path := follow(named, includer):
                    by_macro.setdefault(spell(named)[1:-1], set()).add(path)
    return Headers(texts, complete, by_macro, absent)


def in_memory(
    text: str, file: str, folders: Sequence[str], headers: Headers
) -> tuple[str, dict[str, str]]:
    """`text`, and its headers by name, for a compiler that is to open none of their files."""
    if any("include_next" in header for header in headers.texts.values()):
        return text, {}  # That goes by the folder that a file was found in.
    names = {
        path: re.sub(r'["\n\ud800-\udfff]', "_", os.path.realpath(path)) for path in headers.texts
    }

    def redirected(text: str, file: str) -> str:
        rows = text.split("\n")
        for first, last, tokens in _directives(text, file):
            is_plain = tokens[1].text == "include" and is_header_name(tokens[2:])
            if is_plain and (name := names.get(find_header(tokens[2:], file, folders) or "")):
                rows[first - 1 : last] = [f'#include "{name}"'] + [""] * (last - first)
        return "\n".join(rows)

    served = {
        names[path]: f"{line_directive(1, path)}{redirected(header, path)}\n"
        for path, header in headers.texts.items()
    }
    for name, (path, *others) in headers.by_macro.items():
        if not others:
            served.setdefault(name, f'#include "{names[path]}"\n')
    return redirected(text, file), served


def _directives(text: str, file: str) -> Iterator[LogicalLine]:
    for line in lines(text, file, cpp=True) if "include" in text or "define" in text else ():
        if line.tokens[0].text == "#" and line.tokens[1:]:
            yield line


def _operands(tokens: list[Token]) -> Iterator[list[Token]]:
    """What a directive includes or tests for."""
    if tokens[1].text == "include":
        yield tokens[2:]
    words = [token.text for token in tokens]
    for index, word in enumerate(words):
        if (
            word == "__has_include"
            and words[index + 1 : index + 2] == ["("]
            and ")" in words[index:]
        ):
            yield tokens[index + 2 : words.index(")", index)]


def _spelled_names(
    operand: list[Token], bodies: dict[str, list[list[Token]]]
) -> Iterator[list[Token]]:
    waiting, seen = [operand], set()
    for tokens in waiting:
        if is_header_name(tokens):
            yield tokens
        elif len(tokens) == 1 and tokens[0].text not in seen:
            seen.add(tokens[0].text)
            waiting += bodies.get(tokens[0].text, ())
