"""Reads `lengths=`, which says how many elements each pointer of a C struct leads to."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from saferes.errors import ArgumentError
from saferes.structs.block import Formula, Rule, Rules, fields_in
from saferes.structs.ctype import CType, Member, Pointer, Scalar, Struct, member_at, without_arrays

Lengths = Mapping[str, str | int | tuple[str | int, ...]]


def rules_from(lengths: Lengths | None, root: Struct) -> Rules:
    """A key is `field`, `Type.field` or a path from the root. A bare field name yields to those."""
    if lengths is None:
        return {}
    if not isinstance(lengths, Mapping):
        raise ArgumentError(f"lengths= takes a dict such as {{'data': 'n'}}, not {lengths!r}.")
    structs = _reachable(root)
    rules: Rules = {}
    for key in sorted(lengths, key=lambda key: "." not in str(key)):
        *owners, name = str(key).split(".")
        found = [
            (struct, member)
            for struct in (_owners(owners, root, structs) if owners else structs)
            for member in struct.members
            if member.name == name and isinstance(without_arrays(member.type), Pointer)
        ]
        if not found:
            pointers = [
                f"{struct.name}.{member.name}"
                for struct in structs
                for member in struct.members
                if isinstance(without_arrays(member.type), Pointer)
            ]
            raise ArgumentError(
                f"lengths= names {key!r}, which is no pointer in {root.name}. "
                f"Its pointers are: {', '.join(pointers) or 'none'}."
            )
        value = lengths[key]
        levels = tuple(value) if isinstance(value, tuple | list) else (value,)
        for struct, member in found:
            if owners or (struct, name) not in rules:
                checked = checked_rules(struct, member, levels, "".join(f"{step}." for step in owners))
                if rules.setdefault((struct, name), checked) != checked:
                    raise ArgumentError(f"lengths= gives {struct.name}.{name} two lengths.")
    return rules


def _owners(steps: list[str], root: Struct, structs: list[Struct]) -> list[Struct]:
    if len(steps) == 1 and (named := [each for each in structs if each.name == steps[0]]):
        return named
    for step in steps:
        inner = next((end_of(each.type) for each in root.members if each.name == step), None)
        if not isinstance(inner, Struct):
            return []
        root = inner
    return [root]


def checked_rules(
    struct: Struct, member: Member, levels: tuple[object, ...], prefix: str
) -> tuple[Rule, ...]:
    """A field that counts may be named with the same `prefix` as the pointer was."""
    where = f"lengths= for {struct.name}.{member.name}"
    rules: list[Rule] = []
    pointer = member.type
    for depth, level in enumerate(levels):
        pointer = without_arrays(pointer)
        if not isinstance(pointer, Pointer):
            raise ArgumentError(f"{where} has more lengths than the field has levels of pointers.")
        pointer = pointer.target
        if isinstance(level, int | np.integer) and level >= 0:
            rules.append(int(level))
            continue
        rule = _parsed(level, prefix) if isinstance(level, str) else None
        named = (member_at(struct, name) for name in fields_in(rule))
        if rule is None or not all(each and _can_count(each.type, depth) for each in named):
            counters = [each.name for each in struct.members if _can_count(each.type, depth)]
            raise ArgumentError(
                f"{where}: {level!r} is neither a count nor an integer field of {struct.name}, "
                f"which has {', '.join(counters) or 'none'}. Give one of those, or join them "
                "with * and +, as in 'rows * cols' or 'rows + 1'."
            )
        rules.append(rule)
    if not rules:
        raise ArgumentError(f"{where} is empty. Give a count or the name of an integer field.")
    return tuple(rules)


def _can_count(ctype: CType, depth: int) -> bool:
    if depth == 1 and isinstance(ctype, Pointer):
        ctype = ctype.target
    return isinstance(ctype, Scalar) and ctype.dtype.kind in "iu"


def _parsed(text: str, prefix: str) -> Rule:
    def factor(word: str) -> int | str:
        return int(word) if re.fullmatch("[0-9]{1,20}", word) else word.removeprefix(prefix)

    terms = tuple(
        tuple(factor(word.strip()) for word in term.split("*")) for term in text.split("+")
    )
    return terms[0][0] if len(terms) == len(terms[0]) == 1 else Formula(terms)


def end_of(ctype: CType) -> CType:
    while isinstance(ctype := without_arrays(ctype), Pointer):
        ctype = ctype.target
    return ctype


def _reachable(root: Struct) -> list[Struct]:
    structs, seen = [root], {root}
    for struct in structs:
        for inner in (end_of(member.type) for member in struct.members):
            if isinstance(inner, Struct) and inner not in seen:
                seen.add(inner)
                structs.append(inner)
    return structs
