"""Generates the two loops that touch every struct of a graph: one reads them, one rebuilds them.

Interpreting a list of fields for each of a million nodes costs several times what a hand-written
packer does, so each struct type gets straight-line code. Only numbers, and field names that are
known to be identifiers, are written into it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from saferes.structs import kinds, values
from saferes.structs.ctype import Dialect, Member, Scalar
from saferes.structs.kinds import Field, Spec
from saferes.structs.layout import ctype_of, spec_layout

_CODES = {"b1": "?", "i1": "b", "i2": "h", "i4": "i", "i8": "q", "f4": "f", "f8": "d"}
_CODES |= {"u1": "B", "u2": "H", "u4": "I", "u8": "Q"}
_PYTHON_TYPES = {"b": "bool", "i": "int", "u": "int", "f": "float"}


class _Format:
    """A `struct` format that grows member by member, with the gaps as padding."""

    def __init__(self) -> None:
        self.text, self._end = "=", 0

    def add(self, offset: int, code: str) -> None:
        self.text += f"{offset - self._end}x{code}"
        self._end = offset + struct.calcsize("=" + code)

    def add_scalar(self, member: Member) -> int:
        assert isinstance(member.type, Scalar)
        self.add(member.offset, _CODES[member.type.dtype.str[1:]] * member.type.lanes)
        return member.type.lanes


def referring_fields(spec: Spec) -> list[Field]:
    """The fields whose values go in tables of their own."""
    plain = kinds.Number | kinds.InlineNumbers
    return [field for field in spec.given_fields if not isinstance(field.kind, plain)]


def _is_plain_number(kind: kinds.Kind) -> bool:
    return isinstance(kind, kinds.Number) and kind.lanes == 1 and kind.dtype.kind != "c"


def _members(spec: Spec, dialect: Dialect) -> list[tuple[Field, Member]]:
    return list(zip(spec.fields.values(), spec_layout(spec, dialect).members, strict=True))


def _define(name: str, lines: list[str], names: dict[str, Any]) -> Callable[..., Any]:
    exec(compile("\n".join(lines), f"<saferes {name}>", "exec"), names)
    function: Callable[..., Any] = names["make"]
    return function


def _inline_bytes(kind: kinds.InlineNumbers, item_size: int, value: object) -> bytes:
    return values.device_bytes(values.inline_array(kind, value), kind.item, item_size).tobytes()


def compile_reader(spec: Spec, dialect: Dialect) -> Callable[..., Callable[[], None]]:
    """`make(pending, out, *tables)` gives a function that drains the deque `pending` into `out`.

    There is a table for each of the `referring_fields`. A record is the struct's C layout with
    only its numbers filled in, then an int64 for each value referred to: its number in its table.
    """
    names: dict[str, Any] = {"items_of": values.items_of}
    form = _Format()
    tables, setup, body, numbers, links = "", [], [], [], []
    link_count = 0
    for i, (field, member) in enumerate(_members(spec, dialect)):
        kind, v = field.kind, f"v{i}"
        if field.measure:
            continue
        body.append(f"{v} = node.{field.name}")
        if isinstance(kind, kinds.Number):
            form.add_scalar(member)
            if _is_plain_number(kind):
                names[f"convert{i}"] = partial(values.number_of, kind.dtype)
                python_type = _PYTHON_TYPES[kind.dtype.kind]
                body.append(f"if type({v}) is not {python_type}: {v} = convert{i}({v})")
                numbers.append(v)
            else:
                names[f"convert{i}"] = partial(values.lanes_of, kind)
                numbers.append(f"*convert{i}({v})")
            continue
        if isinstance(kind, kinds.InlineNumbers):
            form.add(member.offset, f"{member.type.size}s")
            names[f"convert{i}"] = partial(_inline_bytes, kind, ctype_of(kind.item, dialect).size)
            numbers.append(f"convert{i}({v})")
            continue
        tables += f", table{i}"
        setup.append(f"add{i} = table{i}.add")
        if isinstance(kind, kinds.InlineItems):
            names[f"kind{i}"] = kind
            links.append(f"*map(add{i}, items_of(kind{i}, {v}))")
            link_count += kind.count
            continue
        link_count += 1
        links.append(v)
        if isinstance(kind, kinds.Link | kinds.Embedded) and has_identity_hash(kind.spec.cls):
            names[f"class{i}"] = kind.spec.cls
            setup.append(f"numbers{i}, queue{i} = table{i}.numbers, table{i}.pending")
            body += [  # `Structs.add`, without the call.
                f"if {v} is None: {v} = 0",
                f"elif type({v}) is class{i}:",
                f"    fresh = len(numbers{i})",
                f"    number = numbers{i}.setdefault({v}, fresh)",
                f"    if number == fresh: queue{i}.append({v})",
                f"    {v} = number",
                f"else: {v} = add{i}({v})",
            ]
        else:
            body.append(f"{v} = add{i}({v})")
    form.add(spec_layout(spec, dialect).size, f"{link_count}q")
    names["pack"] = struct.Struct(form.text).pack
    lines = [
        f"def make(pending, records{tables}):",
        *(f"    {line}" for line in setup),
        "    def drain():",
        "        out = records",
        "        while pending:",
        "            node = pending.popleft()",
        *(f"            {line}" for line in body),
        f"            out += pack({', '.join(numbers + links)})",
        "    return drain",
    ]
    return _define(f"reader of {spec.name}", lines, names)


def has_identity_hash(cls: type) -> bool:
    """Such instances are their own dict keys, which is faster than going through `id`."""
    return cls.__hash__ is object.__hash__ and cls.__eq__ is object.__eq__  # type: ignore[comparison-overlap]


def compile_builder(spec: Spec, dialect: Dialect) -> Callable[..., Callable[[], None]]:
    """`make(pending, nodes, data, *builders)` gives a function that fills in blank structs.

    `pending` is a deque of offsets, and `nodes` has the struct at each. Each given field that is
    not a number has a builder: `build(offset)` if it lies in the struct, and for a pointer
    `build(word, offset, length, row_lengths)`, the last being a pointer's word and offset.
    The struct at fault stays at the front of `pending`.
    """
    form = _Format()
    unpacked: list[str] = []
    words: dict[str, str] = {}
    members = _members(spec, dialect)
    for i, (field, member) in enumerate(members):
        if isinstance(field.kind, kinds.Number):
            lanes = [f"v{i}_{lane}" for lane in range(form.add_scalar(member))]
            unpacked += lanes
            words[field.name] = ", ".join(lanes)
        elif isinstance(field.kind, kinds.Link | kinds.Sized):
            form.add(member.offset, "Q")
            unpacked.append(f"v{i}")
            words[field.name] = f"v{i}, at + {member.offset}"
    builders, body = "", []
    for i, (field, member) in enumerate(members):
        kind, value = field.kind, words.get(field.name, f"at + {member.offset}")
        if field.measure:
            continue
        if isinstance(kind, kinds.Number):
            value = f"complex({value})" if kind.dtype.kind == "c" else f"({value})"
        else:
            builders += f", build{i}"
            if isinstance(kind, kinds.Sized):
                length = spec.measuring(field.name, "length_of")
                rows = spec.measuring(field.name, "row_lengths_of")
                value += f", {words[length.name] if length else None}"
                value += f", ({words[rows.name] if rows else None})"
            value = f"build{i}({value})"
            if isinstance(kind, kinds.Link):
                value += f" if v{i} else None"
        body.append(f"node.{field.name} = {value}")
    lines = [
        f"def make(pending, nodes, data{builders}):",
        "    def drain():",
        "        while pending:",
        "            at = pending[0]",
        "            node = nodes[at]",
        f"            [{', '.join(unpacked)}] = unpack_from(data, at)",
        *(f"            {line}" for line in body),
        "            pending.popleft()",
        "    return drain",
    ]
    names = {"unpack_from": struct.Struct(form.text).unpack_from}
    return _define(f"builder of {spec.name}", lines, names)
