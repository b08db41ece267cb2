"""The length rules of `@struct` classes, from their markers."""

from __future__ import annotations

from saferes.errors import ArgumentError, LayoutError
from saferes.structs import kinds
from saferes.structs.block import Rule, Rules
from saferes.structs.ctype import Dialect, member_at
from saferes.structs.kinds import Field, FieldKind, StructSpec
from saferes.structs.layout import spec_layout
from saferes.structs.lengths import checked_rules


def rules_of(root: StructSpec, dialect: Dialect) -> Rules:
    """For all that `root` reaches. A length or a tag itself has the rule `()`."""
    if ("rules", dialect) not in root.cache:
        root.cache["rules", dialect] = {
            (spec_layout(spec, dialect), field.name): levels
            for spec in kinds.reachable(root)
            for field in spec.fields.values()
            if (levels := levels_of(spec, field, dialect)) or field.measure
        }
    rules: Rules = root.cache["rules", dialect]
    return rules


def levels_of(spec: StructSpec, field: Field, dialect: Dialect) -> tuple[Rule, ...]:
    """A rule for each level of pointers."""
    if field.measure:
        return ()
    counters = [spec.measuring(field.name, what) for what in ("length_of", "row_lengths_of")]
    stated = stated_rules(spec, field, dialect)
    kind: FieldKind | None = kinds.first_form(kinds.without_inline(field.kind))
    levels: list[Rule] = []
    while isinstance(kind, kinds.PointerKind):
        depth = len(levels)
        counter = counters[depth] if depth < len(counters) else None
        rule = counter.name if counter else stated[depth] if depth < len(stated) else None
        levels.append(1 if isinstance(kind, kinds.StructLink | kinds.Tagged) else rule)
        kind = kinds.first_form(kind.item) if isinstance(kind, kinds.Items) else None
    return tuple(levels)


def stated_rules(spec: StructSpec, field: Field, dialect: Dialect) -> tuple[Rule, ...]:
    """What `counted_by` says."""
    if not field.counted_by:
        return ()
    layout = spec_layout(spec, dialect)
    member = member_at(layout, field.name)
    assert member is not None
    try:
        rules = checked_rules(layout, member, tuple(each or 0 for each in field.counted_by), "")
    except ArgumentError as error:
        raise LayoutError(str(error).replace("lengths=", "counted_by()")) from None
    return tuple(
        None if given is None else rule for given, rule in zip(field.counted_by, rules, strict=True)
    )
