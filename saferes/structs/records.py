"""Generates the two loops that touch every struct of a graph: one reads them, one rebuilds them.

A launch packs a struct by value with the reader's statements, without its loop. Interpreting a list
of fields for each of a million nodes costs several times what a hand-written packer does, so each
struct type gets straight-line code. Only numbers, and field names that are known to be identifiers,
are written into it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from saferes.structs import kinds, values
from saferes.structs.ctype import Dialect, Member, Scalar, Target
from saferes.structs.kinds import Field, StructSpec
from saferes.structs.layout import ctype_of, embedding_order, spec_layout
from saferes.structs.small_floats import is_small_float

_CODES = {"b1": "?", "i1": "b", "i2": "h", "i4": "i", "i8": "q", "f4": "f", "f8": "d"}
_CODES |= {"u1": "B", "u2": "H", "u4": "I", "u8": "Q", "f2": "e"}
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float}
# More types that `struct` stores, or refuses, just as it would after `values.number_of`.
_ALSO_DIRECT = {"b": (), "i": (np.int64,), "u": (np.int64,), "f": (int, np.float64)}

# What generated code raises for a bad value. It keeps no paths, so these never reach users.
FAULTS = (values.BadValueError, struct.error, OverflowError, AttributeError)

# None has the position 0 for these, so a null pointer needs no further work.
IN_PLACE = (kinds.StructLink, kinds.Numbers, kinds.Text, kinds.OnDevice)


class _Format:
    """A `struct` format that grows member by member, with the gaps as padding."""

    def __init__(self) -> None:
        self.text, self._end = "=", 0

    def add(self, offset: int, code: str) -> None:
        self.text += f"{offset - self._end}x{code}"
        self._end = offset + struct.calcsize("=" + code)

    def add_scalar(self, member: Member) -> int:
        assert isinstance(member.type, Scalar)
        dtype = member.type.dtype  # `struct` knows no small float, so those go as bytes.
        code = f"{dtype.itemsize}s" if is_small_float(dtype) else _CODES[dtype.str[1:]]
        self.add(member.offset, code * member.type.lanes)
        return member.type.lanes


def referring_fields(spec: StructSpec) -> list[Field]:
    """The fields whose values go in tables of their own."""
    plain = kinds.Number | kinds.InlineNumbers
    return [field for field in spec.given_fields if not isinstance(field.kind, plain)]


def _members(spec: StructSpec, dialect: Dialect) -> list[tuple[Field, Member]]:
    return list(zip(spec.fields.values(), spec_layout(spec, dialect).members, strict=True))


def _define(name: str, lines: list[str], names: dict[str, Any]) -> Callable[..., Any]:
    exec(compile("\n".join(lines), f"<saferes {name}>", "exec"), names)
    function: Callable[..., Any] = names["make"]
    return function


def _inline_converter(kind: kinds.InlineNumbers, item_size: int) -> Callable[[Any], bytes]:
    """An array or a list that needs no conversion skips NumPy's microseconds."""
    item, dtype = kind.item, kind.item.dtype
    is_padded = item_size > dtype.itemsize * item.lanes
    shape = values.inline_shape(kind)
    is_flat = len(shape) == 1 and dtype.kind != "c" and not is_small_float(dtype)
    pack = struct.Struct(f"={shape[0]}{_CODES[dtype.str[1:]]}").pack if is_flat else None
    is_direct = {_PYTHON_TYPES.get(dtype.kind)}.issuperset

    def convert(value: Any) -> bytes:
        if type(value) is np.ndarray:
            if value.dtype is dtype and value.shape == shape and not is_padded:
                return value.tobytes()
        elif pack and type(value) in (list, tuple) and is_direct(map(type, value)):
            return pack(*value)
        return values.device_bytes(values.inline_array(kind, value), item, item_size).tobytes()

    return convert


def _small_float_bytes(dtype: np.dtype[Any], value: Any) -> bytes:
    data: bytes = dtype.type(values.number_of(dtype, value)).tobytes()
    return data


def _small_float_in(dtype: np.dtype[Any], data: bytes) -> float:
    return float(np.frombuffer(data, dtype)[0])


class _PackingCode:
    """Statements that read the fields of `node`, and the call that packs what they read."""

    def __init__(self, spec: StructSpec, dialect: Dialect) -> None:
        self.dialect = dialect
        self.names: dict[str, Any] = {"cls": spec.cls}
        self.names["require"] = partial(values.require_instance, spec)
        self.form = _Format()
        self.body: list[str] = []
        self.packed: list[str] = []  # An expression for each code of `form`.

    def read(self, v: str, field: Field, member: Member) -> bool:
        """Read `field` into the variable `v`. If it is numbers, also pack it and return True."""
        kind = field.kind
        self.body.append(f"{v} = node.{field.name}")
        if isinstance(kind, kinds.Number):
            self.form.add_scalar(member)
            self._add_number(v, kind)
        elif isinstance(kind, kinds.InlineNumbers):
            item_size = ctype_of(kind.item, self.dialect).size
            self.add_bytes(v, member, _inline_converter(kind, item_size))
        else:
            return False
        return True

    def add_bytes(self, v: str, member: Member, convert: Callable[[Any], bytes]) -> None:
        self.form.add(member.offset, f"{member.type.size}s")
        self.names[f"convert_{v}"] = convert
        self.packed.append(f"convert_{v}({v})")

    def _add_number(self, v: str, kind: kinds.Number) -> None:
        dtype = kind.dtype
        if dtype.kind == "c":
            self.names[f"lanes_{v}"] = partial(values.lanes_of, kind)
            self.packed.append(
                f"*(({v}.real, {v}.imag) if type({v}) is complex else lanes_{v}({v}))"
            )
            return
        if is_small_float(dtype):
            self.names[f"convert_{v}"] = partial(_small_float_bytes, dtype)
            self.packed.append(f"convert_{v}({v})")
            return
        lanes = [v]
        if kind.lanes > 1:
            lanes = [f"{v}_{lane}" for lane in range(kind.lanes)]
            self.names[f"lanes_{v}"] = partial(values.given_lanes, kind)
            self.body += [
                f"if type({v}) is not tuple or len({v}) != {kind.lanes}: {v} = lanes_{v}({v})",
                f"{', '.join(lanes)} = {v}",
            ]
        self.names[f"direct_{v}"] = {dtype.type, *_ALSO_DIRECT[dtype.kind]}
        self.names[f"convert_{v}"] = partial(values.number_of, dtype)
        usual = _PYTHON_TYPES[dtype.kind].__name__
        for x in lanes:
            test = f"type({x}) is not {usual} and type({x}) not in direct_{v}"
            self.body.append(f"if {test}: {x} = convert_{v}({x})")
        self.packed += lanes

    def finish(self, size: int, links: Sequence[str] = (), link_count: int = 0) -> str:
        """The call that gives the struct's `size` bytes, followed by `links` as int64."""
        self.form.add(size, f"{link_count}q")
        packer = struct.Struct(self.form.text)
        self.names |= {"pack": packer.pack, "size": packer.size}
        return f"pack({', '.join([*self.packed, *links])})"


def compile_value_packer(
    spec: StructSpec, dialect: Dialect, otherwise: Callable[[object], bytes] | None = None
) -> Callable[[object], bytes]:
    """A function from a struct without pointers to its bytes. A bad one goes to `otherwise`."""
    packers: dict[StructSpec, Callable[[object], bytes]] = {}
    for each in embedding_order([spec]):
        code = _PackingCode(each, dialect)
        for i, (field, member) in enumerate(_members(each, dialect)):
            if not code.read(f"v{i}", field, member):
                code.add_bytes(f"v{i}", member, _embedded_converter(field.kind, packers))
        code.names |= {"FAULTS": FAULTS, "otherwise": (each is spec and otherwise) or _refuse}
        lines = [
            "def make(node):",
            "    try:",
            "        if type(node) is not cls: require(node)",
            *(f"        {line}" for line in code.body),
            f"        return {code.finish(spec_layout(each, dialect).size)}",
            "    except FAULTS: pass",
            "    return otherwise(node)",
        ]
        packers[each] = _define(f"packer of {each.name}", lines, code.names)
    return packers[spec]


def _embedded_converter(
    kind: kinds.FieldKind, packers: dict[StructSpec, Callable[[object], bytes]]
) -> Callable[[object], bytes]:
    if isinstance(kind, kinds.InlineItems):
        convert = _embedded_converter(kind.item, packers)
        return lambda value: b"".join(map(convert, values.items_of(kind, value)))
    assert isinstance(kind, kinds.Embedded)
    return packers[kind.spec]


def _refuse(value: object) -> NoReturn:
    raise values.BadValueError("a field is at fault")


def compile_reader(spec: StructSpec, dialect: Dialect) -> Callable[..., Callable[..., int]]:
    """`make(own, *tables)` gives `read(start, stop, seen)`, which says where it stopped.

    It adds to `own.records` a record for each struct of `own.values[start:stop]`, a list that grows
    meanwhile. With a dict as `seen` it passes over repeats, and notes their numbers.
    A record is the struct's C layout with its numbers filled in. A value that it refers to stands
    as an int64, its position in its table: `IN_PLACE` of the pointer, or else after the struct.
    There is a table for each of the `referring_fields`.
    """
    code = _PackingCode(spec, dialect)
    names, body = code.names, code.body
    tables, setup, links = "", [], []
    link_count = 0
    for i, (field, member) in enumerate(_members(spec, dialect)):
        kind, v = field.kind, f"v{i}"
        if field.measure or code.read(v, field, member):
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
            code.form.add(member.offset, "q")
            code.packed.append(v)
        else:
            links.append(v)
            link_count += 1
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
        f"            out += {code.finish(spec_layout(spec, dialect).size, links, link_count)}",
        "        return stop",
        "    return read",
    ]
    return _define(f"reader of {spec.name}", lines, names)


def compile_builder(spec: StructSpec, target: Target) -> Callable[..., Callable[[], None]]:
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
        elif isinstance(field.kind, kinds.StructLink | kinds.Sized):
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
            convert = "complex" if kind.dtype.kind == "c" else ""
            if is_small_float(kind.dtype):
                convert = f"float{i}"
                names[convert] = partial(_small_float_in, kind.dtype)
            body.append(f"node.{field.name} = {convert}({value})")
            continue
        builders += f", build{i}"
        if isinstance(kind, kinds.StructLink):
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
