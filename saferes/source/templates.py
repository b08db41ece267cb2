"""Finds the kernel templates of CUDA C++, which leave no trace in compiled code."""

from __future__ import annotations

import re
from collections.abc import Iterator

from saferes.source.tokens import code_only

_DIRECTIVE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_BOUNDARY = re.compile(r"([;{}])")
_NAMESPACE = re.compile(r"\bnamespace\s+([\w:]+)\s*$")
_TEMPLATE = re.compile(r"\btemplate\s*<\s*[^>\s]")
_CALLED = re.compile(r"(\w+)\s*\(")
_NOT_THE_NAME = re.compile(r"__\w+__|[A-Z_]+_BOUNDS|sizeof|decltype|alignas|requires")


def kernel_templates(text: str) -> list[str]:
    """Their names, with namespaces. One that a macro declares is missed, but can still be used."""
    if "template" not in text:
        return []
    names: list[str] = []
    for statement, _, scopes in statements(text):
        head, marker, rest = statement.partition("__global__")
        if marker and _TEMPLATE.search(head):
            called = (name for name in _CALLED.findall(rest) if not _NOT_THE_NAME.fullmatch(name))
            if name := next(called, None):
                spaces = (match[1] for scope in scopes if (match := _NAMESPACE.search(scope)))
                names.append("::".join([*spaces, name]))
    return list(dict.fromkeys(names))


def statements(text: str) -> Iterator[tuple[str, str, list[str]]]:
    """Each piece of code, the `;` or brace that ends it, and the pieces that opened its blocks."""
    scopes: list[str] = []
    pieces = _BOUNDARY.split(_DIRECTIVE.sub("", code_only(text)))
    for statement, end in zip(pieces[::2], pieces[1::2], strict=False):
        yield statement, end, scopes
        if end == "{":
            scopes.append(statement)
        elif end == "}" and scopes:
            scopes.pop()
