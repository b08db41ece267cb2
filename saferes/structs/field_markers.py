"""Chooses the markers that say `lengths=` and `tags=` in a class: which fields are filled in."""

from __future__ import annotations

import math

from saferes.structs.block import Formula, Rule, Rules, terms_of
from saferes.structs.ctype import (
    Array,
    CType,
    Pointer,
    Struct,
    shape_of,
    shared_names,
    without_arrays,
)
from saferes.structs.kinds import Measure
from saferes.structs.tags import TagRules


class FieldMarkers:
    """For one struct, by the C names of its fields."""

    def __init__(self, struct: Struct, rules: Rules, tags: TagRules) -> None:
        self._types = {member.name: member.type for member in struct.members}
        self._shared = set(shared_names(struct))
        self.tags = {name: tags[struct, name] for name in self._types if (struct, name) in tags}
        self.levels = {
            name: _in_elements(ctype, rules[struct, name])
            for name, ctype in self._types.items()
            if (struct, name) in rules
        }
        self.measures = {tag.field: Measure(name, "tag_of") for name, tag in self.tags.items()}
        pointers = [name for name in self.levels if isinstance(self._types[name], Pointer)]
        for name in pointers:
            count, rows, *_ = *self.levels[name], None
            if self._is_free(rows, Pointer) and self.levels.get(str(rows), (count,)) == (count,):
                self.measures[str(rows)] = Measure(name, "row_lengths_of")
        # An inline array of pointers has a length of its own, which would be taken for the count.
        stated = {self.levels[name][0] for name in self.levels if name not in pointers}
        for name in pointers:
            count = self.levels[name][0]
            if self._is_free(count, object) and count not in stated and name not in self.measures:
                self.measures[str(count)] = Measure(name, "length_of")

    def _is_free(self, rule: Rule, kind: type) -> bool:
        is_field = isinstance(rule, str) and rule in self._types
        is_taken = rule in self.measures or rule in self._shared
        return is_field and not is_taken and isinstance(self._types[str(rule)], kind)

    def counted_by(self, name: str) -> tuple[Rule, ...]:
        """The lengths of a pointer, unless measures say them all."""
        levels = self.levels.get(name, ())
        own = Measure(name, "length_of"), Measure(name, "row_lengths_of")
        said = tuple(self.measures.get(str(level)) for level in levels)
        return () if said == own[: len(said)] else levels


def _in_elements(pointer: CType, levels: tuple[Rule, ...]) -> tuple[Rule, ...]:
    """A pointer to rows, as in `float (*)[4]`, takes a flat array. So that is what is counted."""
    scaled: list[Rule] = []
    for rule in levels:
        pointer = without_arrays(pointer)
        assert isinstance(pointer, Pointer)
        pointer = pointer.target
        if isinstance(pointer, Array):
            rule = Formula(tuple((*term, math.prod(shape_of(pointer))) for term in terms_of(rule)))
        scaled.append(rule)
    return tuple(scaled)
