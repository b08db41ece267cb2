"""Finds the kernel templates of CUDA C++, which leave no trace in compiled code."""

from __future__ import annotations

import re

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
    scopes: list[str] = []
    pieces = _BOUNDARY.split(_DIRECTIVE.sub("", code_only(text)))
    for statement, end in zip(pieces[::2], pieces[1::2], strict=False):
        head, marker, rest = statement.partition("__global__")
        if marker and _TEMPLATE.search(head):
            called = (name for name in _CALLED.findall(rest) if not _NOT_THE_NAME.fullmatch(name))
            if name := next(called, None):
                names.append("::".join([*filter(None, scopes), name]))
        if end == "{":
            match = _NAMESPACE.search(statement)
            scopes.append(match[1] if match else "")
        elif end == "}" and scopes:
            scopes.pop()
    return list(dict.fromkeys(names))
