"""The error for a name that a program does not have."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches

from saferes.errors import ArgumentError

_LISTED = 30


def not_found(kind: str, name: object, known: Sequence[str]) -> ArgumentError:
    listed = ", ".join(map(repr, known[:_LISTED])) + (", …" if len(known) > _LISTED else "")
    close = get_close_matches(str(name)[:200], known, 1) if len(known) > 1 else []
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return ArgumentError(f"the program has no {kind} {name!r}; it has {listed or 'none'}.{hint}")
