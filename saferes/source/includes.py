"""Finds the user's headers."""

from __future__ import annotations

import os
from collections.abc import Sequence

from saferes.source.dialect import read_file
from saferes.source.tokens import Token, lines, spell


def find_header(named: Sequence[Token], includer: str, folders: Sequence[str]) -> str | None:
    """The file that `#include` followed by `named` means, if it is the user's."""
    name = spell(named)
    beside = [os.path.dirname(includer)] if name.startswith('"') else []
    # Text has no folder, so the working one stands in, and comes last.
    search = [*folders, *beside] if includer.startswith("<") else [*beside, *folders]
    paths = (os.path.join(folder, name[1:-1]) for folder in search)
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path)), None)


def is_header_name(tokens: Sequence[Token]) -> bool:
    return bool(tokens) and tokens[0].text[0] in '"<'


def reachable_headers(text: str, file: str, folders: Sequence[str]) -> tuple[dict[str, str], bool]:
    """The text of each header that `text` may include, by path, whatever its `#if`s decide.

    The flag says whether those are all: a header named by a macro cannot be followed.
    """
    headers: dict[str, str] = {}
    complete = True
    waiting = [(text, file)]
    while waiting:
        text, file = waiting.pop()
        for line in lines(text, file) if "include" in text else ():
            words = [token.text for token in line.tokens[:2]]
            if words[0] != "#":
                continue
            named = line.tokens[2:]
            if words != ["#", "include"] or not is_header_name(named):
                asks = {"include", "include_next", "__has_include"}
                complete &= not any(token.text in asks for token in line.tokens)
            elif (path := find_header(named, file, folders)) and path not in headers:
                headers[path] = read_file(path)
                waiting.append((headers[path], path))
    return headers, complete
