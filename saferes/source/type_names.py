"""Finds the names of the types in CUDA C++ text. The compiler records only those that are used."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from saferes.source.templates import statements

_DECORATION = re.compile(
    r"\b(?:__align__|alignas|__attribute__|__declspec|_*[A-Z][A-Z_\d]+)"  # Or a macro for one.
    r"\s*(?:\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))"
    r"|\[\[.*?\]\]|\b(?:final|public\s*:|private\s*:|protected\s*:)(?![\w:])"
)
_DEFINITION = re.compile(
    r"\b(?:struct|class|union|enum|namespace)\b(?:\s+\w+)*?\s*((?:\w+::)*\w+)?\s*(?::[^:].*)?$",
    re.DOTALL,
)
_ALIAS = re.compile(r"\s*using\s+(\w+)\s*=")
_DECLARATOR = re.compile(r"(\w+)\s*(?:,|$)")
_TYPEDEF = re.compile(r"\btypedef\b")
_TYPEDEF_OF_TAG = re.compile(
    r"\s*typedef\s+(?:const\s+)?(?:struct|union|enum)\s+(\w+)\b(.*)", re.DOTALL
)
_TEMPLATE = re.compile(r"\btemplate\b")


def type_names(text: str) -> list[str]:
    """With their namespaces and classes. It misses what a macro declares, and ignores `#if`."""
    names: list[str] = []
    closes_typedef = False
    for statement, end, scopes in statements(text):
        statement = _DECORATION.sub(" ", statement)
        found: list[str] = []
        if end == "{" and not re.search(r"\bnamespace\b", statement):
            found = [_defined_by(statement) or ""]
        elif end == ";" and (closes_typedef or _TYPEDEF.search(statement)):
            found = _DECLARATOR.findall(re.sub(r"<.*>|\(.*\)", " ", statement, flags=re.DOTALL))
        elif alias := _ALIAS.match(statement):
            found = [alias[1]]
        closes_typedef = end == "}" and bool(scopes and _TYPEDEF.search(scopes[-1]))
        if any(found):
            outer = [_defined_by(_DECORATION.sub(" ", scope)) for scope in scopes]
            if None not in outer:
                names += ("::".join(filter(None, [*outer, name])) for name in found if name)
    return list(dict.fromkeys(names))


def tag_typedefs(texts: Sequence[str]) -> dict[str, str]:
    """The first typedef that is written with each tag, unless several scopes have that tag."""
    found: dict[str, str] = {}
    for text in texts:
        opening = ""  # What came before the braces that have just closed.
        for statement, end, scopes in statements(text):
            whole = _DECORATION.sub(" ", f"{opening} {statement}")
            if end == ";" and (match := _TYPEDEF_OF_TAG.match(whole)):
                for name in filter(str.isidentifier, map(str.strip, match[2].split(","))):
                    found.setdefault(match[1], name)
            opening = scopes[-1] if end == "}" and scopes else ""
    names = {name for text in texts for name in type_names(text)}
    uses = Counter(name.rpartition("::")[2] for name in names)
    return {tag: name for tag, name in found.items() if uses[tag] <= 1}


def _defined_by(opening: str) -> str | None:
    """The name of the block that `opening` starts. None where what is inside cannot be named."""
    if opening.split()[-1:] == ["extern"]:
        return ""
    match = None if _TEMPLATE.search(opening) else _DEFINITION.search(opening)
    return (match[1] or "") if match else None
