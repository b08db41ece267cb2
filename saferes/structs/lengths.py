"""Reads `lengths=`, which says how many elements each pointer of a C struct leads to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from saferes.errors import ArgumentError
from saferes.structs.block import Formula, Rule, Rules, fields_in
from saferes.structs.ctype import CType, Member, Pointer, Scalar, Struct, member_at, without_arrays

V = TypeVar("V")
Lengths = Mapping[str, str | int | tuple[str | int, ...]]


def rules_from(lengths: Lengths | None, *roots: Struct) -> Rules:
    if lengths is None:
        return {}
    if not isinstance(lengths, Mapping):
        raise ArgumentError(f"lengths= takes a dict such as {{'data': 'n'}}, not {lengths!r}.")
    rules: Rules = {}
    for struct, member, value, prefix in named_pointers("lengths", lengths, roots):
        levels = tuple(value) if isinstance(value, tuple | list) else (value,)
        checked = checked_rules(struct, member, levels, prefix)
        if rules.setdefault((struct, member.name), checked) != checked:
            raise ArgumentError(f"lengths= gives {struct.name}.{member.name} two lengths.")
    return rules


def named_pointers(
    role: str, given: Mapping[str, V], roots: Sequence[Struct]
) -> Iterator[tuple[Struct, Member, V, str]]:
    """Each pointer that a key names, with the key's value and what it has before the field.

    A key is `field`, `Type.field` or a path from a root. A bare field name yields to those.
    """
    structs = _reachable(roots)
    pointers = [
        (struct, member)
        for struct in structs
        for member in struct.members
        if isinstance(without_arrays(member.type), Pointer)
    ]
    taken: set[tuple[Struct, str]] = set()
    for key in sorted(given, key=lambda key: "." not in str(key)):
        *steps, name = str(key).split(".")
        owners = _owners(steps, roots, structs) if steps else structs
        found = [(owner, each) for owner, each in pointers if each.name == name and owner in owners]
        if not found:
            listed = ", ".join(f"{struct.name}.{member.name}" for struct, member in pointers)
            raise ArgumentError(
                f"{role}= names {key!r}, which is no pointer in "
                f"{' or '.join(root.name for root in roots[:3]) or 'a struct'}. "
                f"Its pointers are: {listed or 'none'}. Only tags= leads behind a void *."
            )
        for struct, member in found:
            if steps or (struct, name) not in taken:
                taken.add((struct, name))
                yield struct, member, given[key], "".join(f"{step}." for step in steps)


def _owners(steps: list[str], roots: Sequence[Struct], structs: list[Struct]) -> list[Struct]:
    named = [each for each in structs if steps[0] in (each.name, *each.aliases)]
    if len(steps) == 1 and named:
        return named
    owners = list(roots)
    for step in steps:
        ends = (
            end_of(each.type) for owner in owners for each in owner.members if each.name == step
        )
        owners = [end for end in ends if isinstance(end, Struct)]
    return owners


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
    return is_integer(ctype)


def is_integer(ctype: CType) -> bool:
    return isinstance(ctype, Scalar) and ctype.dtype.kind in "iu" and ctype.lanes == 1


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


def _reachable(roots: Sequence[Struct]) -> list[Struct]:
    structs, seen = list(dict.fromkeys(roots)), set(roots)
    for struct in structs:
        for inner in (end_of(member.type) for member in struct.members):
            if isinstance(inner, Struct) and inner not in seen:
                seen.add(inner)
                structs.append(inner)
    return structs
