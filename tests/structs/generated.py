"""Random struct types and graphs, with a checksum in Python and the same one as a kernel."""

import random
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from saferes import structs
from saferes.structs import scalars

SCALARS = [*["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f32", "f64"], "bool"]
VECTORS = [f"{lane}{n}" for lane in ("float", "double", "int", "uint") for n in (2, 3, 4)]
FIXED = 2  # The length of an array that no field counts.
MULTIPLIER = 1099511628211
MAX_NODES = 4096


@dataclass(frozen=True)
class Type:
    form: str  # number, struct, link, array, text, list, inline array or inline list
    of: object = None  # A number's name, a struct's index or the type of the items.
    optional: bool = False
    counted: bool = False

    @property
    def annotation(self):
        match self.form:
            case "number" | "text":
                text = self.of
            case "struct" | "link":
                text = f"T{self.of}"
            case "array" | "inline array":
                text = f"NDArray[np.{_dtype(self.of).type.__name__}]"
            case _:
                text = f"list[{self.of.annotation}]"
        return text + " | None" * self.optional

    @property
    def counts_rows(self):
        return self.form == "list" and self.of.counted


@st.composite
def _item(draw, index, total, depth, countable):
    """A struct may hold a later one by value only where the list can be empty."""
    forms = [
        "link",
        "link",
        "array",
        "text",
        *["struct"] * (index > 0),
        *["list"] * 2 * (depth < 2),
    ]
    form = draw(st.sampled_from(forms))
    if form == "link":
        return Type("link", draw(st.integers(0, total - 1)), optional=True)
    if form == "struct":
        return Type("struct", draw(st.integers(0, index - 1)))
    optional, counted = draw(st.booleans()), countable and draw(st.booleans())
    if form == "text":
        return Type("text", draw(st.sampled_from(["str", "bytes"])), optional)
    if form == "array":
        return Type("array", draw(st.sampled_from(SCALARS)), optional, counted)
    if counted and draw(st.booleans()):
        return Type("list", Type("struct", draw(st.integers(0, total - 1))), optional, counted)
    return Type("list", draw(_item(index, total, depth + 1, depth == 0)), optional, counted)


def _field(index, total):
    return st.one_of(
        _item(index, total, 0, True),
        _item(index, total, 0, True).filter(lambda drawn: drawn.form in ("list", "link")),
        st.builds(Type, st.just("number"), st.sampled_from(SCALARS + VECTORS)),
        st.builds(Type, st.just("inline array"), st.sampled_from(SCALARS)),
        st.builds(Type, st.just("inline list"), _item(index, total, 1, False)),
    )


@st.composite
def families(draw):
    total = draw(st.integers(1, 3))
    return Family([draw(st.lists(_field(i, total), min_size=3, max_size=7)) for i in range(total)])


@st.composite
def families_without_pointers(draw):
    def field(index):
        number = st.builds(Type, st.just("number"), st.sampled_from(SCALARS + VECTORS))
        array = st.builds(Type, st.just("inline array"), st.sampled_from(SCALARS))
        if not index:
            return number | array
        earlier = st.builds(Type, st.just("struct"), st.integers(0, index - 1))
        return number | array | earlier | st.builds(Type, st.just("inline list"), earlier)

    total = draw(st.integers(1, 3))
    return Family([draw(st.lists(field(i), min_size=1, max_size=5)) for i in range(total)])


class Family:
    """Struct types T0, T1, ... that refer to each other. The last is the root."""

    def __init__(self, types):
        self.types = [{f"m{i}": each for i, each in enumerate(fields)} for fields in types]
        names = {**vars(scalars), **vars(structs), "np": np, "NDArray": NDArray}
        names["__name__"] = __name__
        exec(repr(self), names)
        self.classes = [names[f"T{i}"] for i in range(len(types))]

    def __repr__(self):
        lines = ["from __future__ import annotations"]
        for index, fields in enumerate(self.types):
            lines += ["@struct", f"class T{index}:"]
            for name, each in fields.items():
                marker = {"inline array": " = inline(2, 3)", "inline list": f" = inline({FIXED})"}
                if each.counted:
                    lines.append(f"    {name}_n: u8 = length_of({name!r})")
                lines.append(f"    {name}: {each.annotation}{marker.get(each.form, '')}")
                if each.counts_rows:
                    lines.append(f"    {name}_rows: NDArray[np.int16] = row_lengths_of({name!r})")
        return "\n".join(lines)

    def graph(self, seed):
        """The root, and every array in the graph."""
        builder = _Builder(self, random.Random(seed))
        return builder.root, builder.arrays

    def checksum(self, root):
        """Breadth first. A struct counts as its place in that order, which proves the sharing."""
        nodes, places, total = [root], {id(root): 0}, 0

        def numbers(kind, value):
            if kind.optional:
                yield value is not None
            if value is None:
                return
            if kind.form in ("struct", "link"):
                if places.setdefault(id(value), len(nodes)) == len(nodes):
                    nodes.append(value)
                yield places[id(value)]
            elif kind.form == "text":
                yield from value.encode() if isinstance(value, str) else value
            elif kind.form.endswith("list"):
                for item in value:
                    yield from numbers(kind.of, item)
            else:
                flat = np.array(value, _dtype(kind.of)).ravel().tolist()
                yield from (int(x * 4) if isinstance(x, float) else x for x in flat)

        for node in nodes:
            for name, kind in self.types[self.classes.index(type(node))].items():
                for number in numbers(kind, getattr(node, name)):
                    total = (total * MULTIPLIER + number + 1) % 2**64
        return total

    def kernel(self):
        cases = []
        for index, fields in enumerate(self.types):
            code = [
                _c_walk(kind, f"p->{name}", f"p->{name}_n", f"SR_PTR(p->{name}_rows)[i0]", 0)
                for name, kind in fields.items()
            ]
            cases.append(_CASE.format(index=index, code="\n".join(code)))
        root = len(self.types) - 1
        return _KERNEL.format(
            root=root, cases="".join(cases), multiplier=MULTIPLIER, most=MAX_NODES
        )


_KERNEL = """
#define MIX(x) h = h * {multiplier}UL + (ulong)(x) + 1
#define MEET(type, p) MIX(meet(queue, &count, 4 * ((__global const char *)(p) - origin) + type))
int meet(__global long *queue, volatile int *count, long key) {{
    for (int i = 0; i < *count; i++) if (queue[i] == key) return i;
    if (*count == {most}) return -1;
    queue[*count] = key;
    return (*count)++;
}}
__kernel void walk(__global const T{root} *root, __global long *queue, __global ulong *out) {{
    __global const char *origin = (__global const char *)root;
    ulong h = 0;
    volatile int count = 1;  // Or the optimiser of PoCL 7.1 gives another sum.
    queue[0] = {root};
    for (int at = 0; at < count; at++) {{{cases}
    }}
    out[0] = h;
}}
"""
_CASE = """
if (queue[at] % 4 == {index}) {{
__global const T{index} *p = (__global const T{index} *)(origin + queue[at] / 4);
{code}
}}"""


def _c_walk(kind, place, length, row_length, depth):
    pointer, i = f"SR_PTR({place})", f"i{depth}"
    loop = f"for (int {i} = 0; {i} < {length if kind.counted else FIXED}; {i}++)"
    match kind.form:
        case "number" if kind.of in VECTORS:
            lanes = "xyzw"[: int(kind.of[-1])]
            code = " ".join(_c_mix(kind.of, f"{place}.{lane}") for lane in lanes)
        case "number":
            code = _c_mix(kind.of, place)
        case "struct" | "link":
            code = f"MEET({kind.of}, {'&' + place if kind.form == 'struct' else pointer});"
        case "text":
            code = f"for (int c = 0; {pointer}[c]; c++) MIX((uchar){pointer}[c]);"
        case "array":
            code = f"{loop} {_c_mix(kind.of, f'{pointer}[{i}]')}"
        case "inline array":
            code = f"for (int c = 0; c < 6; c++) {_c_mix(kind.of, f'{place}[c / 3][c % 3]')}"
        case _:
            item = f"{pointer if kind.form == 'list' else place}[{i}]"
            code = f"{loop} {{ {_c_walk(kind.of, item, row_length, None, depth + 1)} }}"
    return f"MIX({pointer} != 0); if ({pointer}) {{ {code} }}" if kind.optional else code


def _c_mix(name, value):
    return f"MIX((long)({value} * 4));" if _dtype(name).kind == "f" else f"MIX({value});"


def _dtype(name):
    if name in VECTORS:
        return getattr(scalars, name).lane
    return np.dtype(bool if name == "bool" else getattr(scalars, name))


class _Builder:
    """A struct lies by value in one place at most. Links go anywhere, and are aimed last."""

    def __init__(self, family, rng):
        self.family, self.rng = family, rng
        self.nodes = [[] for _ in family.types]
        self.arrays, self.links, self.reusable = [], [], {}
        self.budget = 12
        self.root = self._struct(len(family.types) - 1)
        for index in 2 * list(range(len(family.types))):
            self._struct(index)
        for holder, key, index in self.links:
            holder[key] = rng.choice(self.nodes[index]) if rng.random() < 0.85 else None

    def _struct(self, index):
        self.budget -= 1
        fields = self.family.types[index]
        node = self.family.classes[index](**dict.fromkeys(fields))
        self.nodes[index].append(node)
        for name, kind in fields.items():
            self._fill(vars(node), name, kind)
        return node

    def _fill(self, holder, key, kind):
        rng = self.rng
        if kind.form == "link":
            self.links.append((holder, key, kind.of))
        elif kind.optional and rng.random() < 0.2:
            holder[key] = None
        elif self.reusable.get(kind) and rng.random() < 0.3:
            holder[key] = rng.choice(self.reusable[kind])
        else:
            holder[key] = self._value(kind)
            if kind.form in ("array", "list"):
                self.reusable.setdefault(kind, []).append(holder[key])

    def _value(self, kind):
        count = self.rng.randrange(4) if kind.counted else FIXED
        match kind.form:
            case "number" if kind.of in VECTORS:
                return tuple(self._number(kind.of) for _ in range(int(kind.of[-1])))
            case "number":
                return self._number(kind.of)
            case "struct":
                return self._struct(kind.of)
            case "text":
                text = "".join(self.rng.choices('ab "é\n字', k=self.rng.randrange(5)))
                return text if kind.of == "str" else text.encode()
            case "array" | "inline array":
                shape = (count,) if kind.form == "array" else (2, 3)
                numbers = [self._number(kind.of) for _ in np.ndindex(shape)]
                self.arrays.append(np.array(numbers, _dtype(kind.of)).reshape(shape))
                return self.arrays[-1]
        items = [None] * (0 if kind.counted and self.budget <= 0 else count)
        for i in range(len(items)):
            self._fill(items, i, kind.of)
        return items

    def _number(self, name):
        dtype = _dtype(name)
        if dtype.kind == "b":
            return self.rng.random() < 0.5
        if dtype.kind == "f":
            return self.rng.randint(-4000, 4000) / 4
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return self.rng.choice([low, high, self.rng.randint(low, high)])
