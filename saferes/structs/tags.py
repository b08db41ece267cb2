"""Reads `tags=`, which says which structs a pointer may lead to, and which field tells."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from saferes.errors import ArgumentError
from saferes.structs.ctype import Array, CType, Member, Pointer, Scalar, Struct, shared_names
from saferes.structs.lengths import end_of, is_integer, named_pointers

Tags = Mapping[str, tuple[str, Sequence[str]]]

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_KIND_WORDS = frozenset({"kind", "type", "tag", "id"})


class TagRule(NamedTuple):
    field: str
    options: tuple[Struct, ...]


TagRules = dict[tuple[Struct, str], TagRule]


def names_in_tags(tags: Tags | None) -> list[str]:
    """The types that `tags` names. It raises unless that has the right form."""
    example = "{'shape': ('kind', ['Sphere', 'Box'])}"
    if not isinstance(tags, Mapping | None):
        raise ArgumentError(f"tags= takes a dict such as {example}, not {tags!r:.200}.")
    names: list[str] = []
    for key, value in (tags or {}).items():
        match value:
            case [str(), [_, _, *_] as options]:
                names += options
            case _:
                raise ArgumentError(
                    f"tags= for {key!r} needs the field that tells, and two structs or more, "
                    f"as in {example}; got {value!r:.200}."
                )
    return names


def tags_from(tags: Tags | None, roots: Sequence[Struct], types: Mapping[str, CType]) -> TagRules:
    """`types` has each of `names_in_tags(tags)`. The keys are as for `lengths=`."""
    rules: TagRules = {}
    for struct, member, (field, names), prefix in named_pointers("tags", tags or {}, roots):
        where = f"tags= for {struct.name}.{member.name}"
        options = tuple(each for name in names if isinstance(each := types[name], Struct))
        if len(set(options)) < len(names):
            raise ArgumentError(f"{where} needs different structs, not {', '.join(names)}.")
        rule = TagRule(field.removeprefix(prefix), options)
        taken = {r.field for key, r in rules.items() if key[0] is struct and key[1] != member.name}
        able = [name for name in _able_to_tell(where, struct, member) if name not in taken]
        if rule.field not in able:
            raise ArgumentError(
                f"{where}: {field!r} cannot hold its tag. One pointer needs an integer or an enum "
                "of its own, and an array of pointers needs a pointer to those. "
                f"{struct.name} has {', '.join(able) or 'none'}."
            )
        _require_order(where, struct, rule, names)
        if rules.setdefault((struct, member.name), rule) != rule:
            raise ArgumentError(f"tags= names {struct.name}.{member.name} twice.")
    return rules


def _require_order(where: str, struct: Struct, rule: TagRule, typed: Sequence[str]) -> None:
    """If the tag is an enum that has a constant named for a struct, the two must agree."""
    tag = end_of(next(each.type for each in struct.members if each.name == rule.field))
    constants = tag.enum.constants if isinstance(tag, Scalar) and tag.enum else ()
    for position, (option, given) in enumerate(zip(rule.options, typed, strict=True)):
        names = {_words(name) for name in (given, option.name, *option.aliases)}
        named = {name: value for name, value in constants if _is_named_for(_words(name), names)}
        if named and position not in named.values():
            name, value = next(iter(named.items()))
            raise ArgumentError(
                f"{where}: a tag is the position in the list, so {given} would get "
                f"{position}, and the source has {name} = {value}. List the structs in the "
                "enum's order. If it does not count from 0, leave tags= out and set the field."
            )


def _words(name: str) -> tuple[str, ...]:
    """In lower case, without a namespace, template arguments or C's marks such as `_t`."""
    name = re.sub(r"^.*(::| )|_[tsu]$", "", name.partition("<")[0].strip())
    return tuple(word.lower() for word in _WORD.findall(name))


def _is_named_for(constant: tuple[str, ...], names: set[tuple[str, ...]]) -> bool:
    """As `SHAPE_BOX`, `kBox` and `BOX_KIND` are for `Box`."""
    stems = [constant, constant[:-1]] if constant and constant[-1] in _KIND_WORDS else [constant]
    endings = {"".join(stem[start:]) for stem in stems for start in range(len(stem))}
    return not endings.isdisjoint(map("".join, names))


def _able_to_tell(where: str, struct: Struct, pointer: Member) -> list[str]:
    held, levels = pointer.type, 0
    while isinstance(held, Pointer | Array):
        held, levels = held.target if isinstance(held, Pointer) else held.item, levels + 1
    if levels > 2:
        raise ArgumentError(f"{where}: a tag goes with a pointer, or one array of pointers.")
    shared = shared_names(struct)
    members = [member for member in struct.members if member.name not in shared]
    if levels == 1:
        return [each.name for each in members if is_integer(each.type)]
    return [m.name for m in members if isinstance(m.type, Pointer) and is_integer(m.type.target)]
