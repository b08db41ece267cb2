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
from saferes.structs.ctype import Dialect, Member, Scalar, Target
from saferes.structs.kinds import Field, Spec
from saferes.structs.layout import ctype_of, spec_layout

_CODES = {"b1": "?", "i1": "b", "i2": "h", "i4": "i", "i8": "q", "f4": "f", "f8": "d"}
_CODES |= {"u1": "B", "u2": "H", "u4": "I", "u8": "Q"}
_PYTHON_TYPES = {"b": "bool", "i": "int", "u": "int", "f": "float"}

# None has the position 0 for these, so a null pointer needs no further work.
IN_PLACE = (kinds.Link, kinds.Numbers, kinds.Text, kinds.OnDevice)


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


def _members(spec: Spec, dialect: Dialect) -> list[tuple[Field, Member]]:
    return list(zip(spec.fields.values(), spec_layout(spec, dialect).members, strict=True))


def _define(name: str, lines: list[str], names: dict[str, Any]) -> Callable[..., Any]:
    exec(compile("\n".join(lines), f"<saferes {name}>", "exec"), names)
    function: Callable[..., Any] = names["make"]
    return function


def _inline_bytes(kind: kinds.InlineNumbers, item_size: int, value: object) -> bytes:
    return values.device_bytes(values.inline_array(kind, value), kind.item, item_size).tobytes()


def compile_reader(spec: Spec, dialect: Dialect) -> Callable[..., Callable[..., int]]:
    """`make(own, *tables)` gives `read(start, stop, seen)`, which says where it stopped.

    It adds to `own.records` a record for each struct of `own.values[start:stop]`, a list that grows
    meanwhile. With a dict as `seen` it passes over repeats, and notes their numbers.
    A record is the struct's C layout with its numbers filled in. A value that it refers to stands
    as an int64, its position in its table: `IN_PLACE` of the pointer, or else after the struct.
    There is a table for each of the `referring_fields`.
    """
    names: dict[str, Any] = {"cls": spec.cls, "require": partial(values.require_instance, spec)}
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
            if kind.lanes == 1 and kind.dtype.kind != "c":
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
        if isinstance(kind, kinds.InlineItems):
            names[f"items{i}"] = partial(values.items_of, kind)
            body.append(f"{v} = table{i}.add_all(items{i}({v}))")
            links.append(f"*range({v}, {v} + {kind.count})")
            link_count += kind.count
            continue
        if isinstance(kind, kinds.Items):
            body.append(f"{v} = table{i}.add_all(({v},))")
        else:
            setup.append(f"met{i} = table{i}.values")
            body += [f"if {v} is None: {v} = 0", f"else: met{i}.append({v}); {v} = len(met{i}) - 1"]
        if isinstance(kind, IN_PLACE):
            form.add(member.offset, "q")
            numbers.append(v)
        else:
            links.append(v)
            link_count += 1
    form.add(spec_layout(spec, dialect).size, f"{link_count}q")
    names |= {"pack": struct.Struct(form.text).pack, "size": struct.calcsize(form.text)}
    lines = [
        f"def make(own{tables}):",
        *(f"    {line}" for line in setup),
        "    met, records, numbers = own.values, own.records, own.numbers",
        "    def read(start, stop, seen):",
        "        out = records",
        "        for at in range(start, stop):",
        "            try: node = met[at]",
        "            except IndexError: return at",
        "            if seen is not None:",
        "                fresh = len(out) // size",
        "                number = seen.setdefault(id(node), fresh)",
        "                numbers.append(number)",
        "                if number != fresh: continue",
        "            if type(node) is not cls:",
        "                if node is None: out += bytes(size); continue",
        "                require(node)",
        *(f"            {line}" for line in body),
        f"            out += pack({', '.join(numbers + links)})",
        "        return stop",
        "    return read",
    ]
    return _define(f"reader of {spec.name}", lines, names)


def compile_builder(spec: Spec, target: Target) -> Callable[..., Callable[[], None]]:
    """`make(own, data, base, end, *builders)` gives a function that fills in `own.pending`.

    That is a deque of blank structs, each followed by its offset; the one at fault is put back.
    Each given field that is not a number has a builder: the `Nodes` of the type that a link leads
    to; `build(offset)` for what lies in the struct; and `build(word, offset, length, row_lengths)`
    for other pointers, the last being a pointer's word and offset.
    """
    form = _Format()
    unpacked: list[str] = []
    words: dict[str, str] = {}
    members = _members(spec, target.dialect)
    for i, (field, member) in enumerate(members):
        if isinstance(field.kind, kinds.Number):
            lanes = [f"v{i}_{lane}" for lane in range(form.add_scalar(member))]
            unpacked += lanes
            words[field.name] = ", ".join(lanes)
        elif isinstance(field.kind, kinds.Link | kinds.Sized):
            form.add(member.offset, "Q" if target.real_pointers else "q")
            unpacked.append(f"v{i}")
            words[field.name] = f"v{i}, at + {member.offset}"
    names: dict[str, Any] = {"unpack": struct.Struct(form.text).unpack_from, "new": object.__new__}
    builders, setup, body = "", [], []
    for i, (field, member) in enumerate(members):
        kind, value = field.kind, words.get(field.name, f"at + {member.offset}")
        if field.measure:
            continue
        if isinstance(kind, kinds.Number):
            value = f"complex({value})" if kind.dtype.kind == "c" else f"({value})"
            body.append(f"node.{field.name} = {value}")
            continue
        builders += f", build{i}"
        if isinstance(kind, kinds.Link):
            names[f"cls{i}"], layout = kind.spec.cls, spec_layout(kind.spec, target.dialect)
            setup += [f"made{i}, queue{i} = build{i}.made, build{i}.pending"]
            setup += [f"last{i} = end - {layout.size}"]
            origin = "- base" if target.real_pointers else f"+ at + {member.offset + 1}"
            body += [  # `Nodes.follow`, without the calls.
                f"if v{i}:",
                f"    to = v{i} {origin}",
                f"    if not 0 <= to <= last{i} or to % {layout.alignment}:",
                f"        build{i}.follow({value})",
                f"    key = to // {layout.alignment}",
                f"    if key in made{i}: child = made{i}[key]",
                "    else:",
                f"        child = made{i}[key] = new(cls{i})",
                f"        queue{i}.append(child); queue{i}.append(to)",
                f"    node.{field.name} = child",
                f"else: node.{field.name} = None",
            ]
            continue
        if isinstance(kind, kinds.Sized):
            length = spec.measuring(field.name, "length_of")
            rows = spec.measuring(field.name, "row_lengths_of")
            value += f", {words[length.name] if length else None}"
            value += f", ({words[rows.name] if rows else None})"
        body.append(f"node.{field.name} = build{i}({value})")
    lines = [
        f"def make(own, data, base, end{builders}):",
        *(f"    {line}" for line in setup),
        "    pending = own.pending",
        "    def drain():",
        "        while pending:",
        "            node = pending.popleft(); at = pending.popleft()",
        f"            [{', '.join(unpacked)}] = unpack(data, at)",
        "            try:",
        *(f"                {line}" for line in body),
        "            except Exception:",
        "                pending.appendleft(node)",
        "                raise",
        "    return drain",
    ]
    return _define(f"builder of {spec.name}", lines, names)
