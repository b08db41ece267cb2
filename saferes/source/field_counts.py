"""Counts a struct's fields with those of the structs in it, which a few lines can double often."""

from __future__ import annotations

from saferes.structs.ctype import CType, Struct, without_arrays

MAX_DECLARED_FIELDS = 20_000_000  # NVRTC visits each.
MAX_CHECKED_FIELDS = 100_000  # So do NumPy, and a comparison of layouts.


def more_fields_than(most: int) -> str:
    return f"has more than the limit of {most:,} fields, counting those of the structs in it"


class FieldCounts:
    """An array counts as one of its items, and an empty struct as one field."""

    def __init__(self) -> None:
        self._known: dict[Struct, int] = {}

    def of(self, ctype: CType) -> int:
        root = without_arrays(ctype)
        if not isinstance(root, Struct):
            return 1
        waiting, known = [(root, False)], self._known
        while waiting:
            struct, is_ready = waiting.pop()
            if is_ready or struct not in known:
                held = [without_arrays(member.type) for member in struct.members]
                inner = [part for part in held if isinstance(part, Struct)]
                known[struct] = len(held) - len(inner) + sum(known.get(s, 0) for s in inner) or 1
                if not is_ready:
                    waiting += [(struct, True), *((part, False) for part in inner)]
        return known[root]
