"""Runs generated text, so that one type is one class whichever struct it was reached from."""

from __future__ import annotations

from typing import Any

from saferes.structs.python_source import FUTURE, PythonModule, Statement


class ClassCache:
    def __init__(self) -> None:
        # By name, and by the text of all that it uses.
        self._made: dict[tuple[str, frozenset[str]], Any] = {}

    def run(self, module: PythonModule) -> dict[str, Any]:
        """The module's globals."""
        statements = module.statements
        found: dict[str, Any] = {"__name__": __name__}  # `dataclasses` wants a real module's.
        made = {}
        for name, statement in statements.items():
            key = name, _texts_behind(name, statements)
            if key in self._made:
                found[name] = self._made[key]
            else:
                exec(compile(FUTURE + statement.text, "<saferes structs>", "exec"), found)
                made[key] = found[name]
        self._made |= made  # Only now, since a class may use one that comes after it.
        return found


def _texts_behind(name: str, statements: dict[str, Statement]) -> frozenset[str]:
    names, seen = [name], {name}
    for each in names:
        names += (more := (statements[each].uses & statements.keys()) - seen)
        seen |= more
    return frozenset(statements[each].text for each in names)
