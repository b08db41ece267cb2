"""Writes layouts as Python classes: for `saferes structs` to print, and `program.struct` to run."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, count
from typing import NamedTuple

from saferes.errors import LayoutError
from saferes.structs.block import Rule, Rules, spelled
from saferes.structs.c_source import LANE_NAMES
from saferes.structs.ctype import (
    Array,
    CType,
    Enumeration,
    Member,
    Opaque,
    Pointer,
    Scalar,
    Struct,
    contains_pointers,
    definition_order,
    shape_of,
    shared_names,
    without_arrays,
)
from saferes.structs.field_markers import FieldMarkers
from saferes.structs.lengths import end_of
from saferes.structs.python_names import comment, constant_names, field_names, python_name
from saferes.structs.small_floats import PUBLIC_NAMES
from saferes.structs.tags import TagRules

FUTURE = "from __future__ import annotations\n"
_WIDTH = 100
# The module that each name comes from, in the order and the groups of the import statements.
_IMPORTS = (
    dict.fromkeys(("bool", "bytes", "int", "list", "str"), "builtins")
    | {"field": "dataclasses", "IntEnum": "enum", "Annotated": "typing"},
    {"ml_dtypes": "", "np": "numpy", "NDArray": "numpy.typing"},
    {"gpu": "saferes"},
)
_IMPORTED = frozenset({*chain(*_IMPORTS), "annotations"})

# The name of each class so far. Types that look the same are told apart by a number.
ChosenNames = dict[tuple[object, int], str]


class Statement(NamedTuple):
    """Python text that defines one name."""

    text: str
    uses: frozenset[str] = frozenset()  # The names of other statements.


class PythonModule:
    """The classes for `roots` and all that they reach, as `source/flattening.py` leaves them."""

    def __init__(
        self, roots: Iterable[CType], rules: Rules, tags: TagRules, chosen: ChosenNames
    ) -> None:
        """Modules that share `chosen` agree on which of `a::P` and `b::P` is `P`."""
        roots = list(roots)
        structs = definition_order(root for root in roots if isinstance(root, Struct))
        ends = [*roots, *(end_of(member.type) for each in structs for member in each.members)]
        enums = dict.fromkeys(end.enum for end in ends if isinstance(end, Scalar) and end.enum)
        self.names: dict[Struct | Enumeration, str] = {}
        self._taken = {*_IMPORTED, *chosen.values()}
        met = Counter[object]()
        kinds: list[Struct | Enumeration] = [*enums, *structs]
        for each in sorted(kinds, key=lambda each: python_name(each.name) != each.name):
            met[look := _look_of(each)] += 1
            if (key := (look, met[look])) not in chosen:
                chosen[key] = self._claim(each.name)
            self.names[each] = chosen[key]
        self._fields = {each: field_names(m.name for m in each.members) for each in structs}
        self._taken.update(name for fields in self._fields.values() for name in fields.values())
        self._aliases: dict[str, str] = {}
        classes = {self.names[enum]: self._enum(enum) for enum in enums}
        for struct in structs:
            writer = _ClassWriter(self, struct, FieldMarkers(struct, rules, tags))
            classes[self.names[struct]] = writer.statement()
        used = {name for statement in classes.values() for name in statement.uses}
        self._imports = [self._imported(group, used) for group in _IMPORTS]
        self._classes: dict[str, Statement] = {}
        for name, statement in classes.items():
            self._classes[name] = statement
            if alias := self._aliases.get(name):
                self._classes[alias] = Statement(f"{alias} = {name}\n", frozenset([name]))

    @property
    def statements(self) -> dict[str, Statement]:
        """In the order in which they must run."""
        return {n: each for group in (*self._imports, self._classes) for n, each in group.items()}

    def name_of(self, ctype: CType) -> str:
        key = ctype.enum if isinstance(ctype, Scalar) else ctype
        assert isinstance(key, Struct | Enumeration)
        return self.names[key]

    def text(self, known_as: Mapping[str, CType]) -> str:
        """The whole module. A type gets its names in `known_as` too, where they are free."""
        imports = ("".join(each.text for each in group.values()) for group in self._imports)
        parts = ["\n".join(filter(None, [FUTURE, *imports]))]
        parts += (statement.text for statement in self._classes.values())
        taken = {*_IMPORTED, *self._classes, *self._aliases.values()}
        others = ""
        for name, ctype in known_as.items():
            own = self.name_of(ctype)
            spellings = python_name(name.rpartition("::")[2]), python_name(name)
            if own not in spellings and (free := [n for n in spellings if n not in taken]):
                others += f"{free[0]} = {own}\n"
                taken.add(free[0])
        return "\n\n".join(filter(None, [*parts, others]))

    def alias(self, name: str) -> str:
        """Another name for a global, for the classes in which a field hides it."""
        if name not in self._aliases:
            self._aliases[name] = self._claim(f"_{name}")
        return self._aliases[name]

    def field_path(self, struct: CType, path: str) -> str:
        """Python's spelling of `n`, or of `dims.n`."""
        first, _, rest = path.partition(".")
        assert isinstance(struct, Struct)
        name = self._fields[struct][first]
        if not rest:
            return name
        inner = next(member.type for member in struct.members if member.name == first)
        return f"{name}.{self.field_path(inner, rest)}"

    def _claim(self, name: str) -> str:
        numbered = (python_name(f"{name}_{number}") for number in count(2))
        name = next(
            each for each in chain([python_name(name)], numbered) if each not in self._taken
        )
        self._taken.add(name)
        return name

    def _enum(self, enum: Enumeration) -> Statement:
        names = constant_names(name for name, _ in enum.constants)
        body = "".join(f"    {names[name]} = {value:d}\n" for name, value in enum.constants)
        return Statement(f"class {self.names[enum]}(IntEnum):\n{body}", frozenset(["IntEnum"]))

    def _imported(self, group: Mapping[str, str], used: set[str]) -> dict[str, Statement]:
        found = {}
        for name, module in group.items():
            for local in filter(used.__contains__, (name, self._aliases.get(name, ""))):
                is_module = module in ("", "numpy")
                own = module or name if is_module else name
                text = f"import {own}" if is_module else f"from {module} import {own}"
                if (module, local) != ("builtins", name):
                    found[local] = Statement(f"{text}{f' as {local}' * (local != own)}\n")
        return found


class _ClassWriter:
    def __init__(self, module: PythonModule, struct: Struct, markers: FieldMarkers) -> None:
        self._module = module
        self._struct = struct
        self._markers = markers
        self._fields = {m.name: module.field_path(struct, m.name) for m in struct.members}
        self._hidden = set(self._fields.values())
        self._uses = {"gpu"}

    def statement(self) -> Statement:
        body = "".join(map(self._line, self._struct.members))
        text = f"{self._decorator()}\nclass {self._module.names[self._struct]}:\n{body}"
        return Statement(text, frozenset(self._uses))

    def _global(self, dotted: str) -> str:
        name, dot, rest = dotted.partition(".")
        self._uses.add(name := self._module.alias(name) if name in self._hidden else name)
        return name + dot + rest

    def _class(self, ctype: CType) -> str:
        return self._global(self._module.name_of(ctype))

    def _decorator(self) -> str:
        struct = self._struct
        options = [f"size={struct.size:d}", f"align={struct.alignment:d}"]
        if not struct.is_union or any(member.offset for member in struct.members):
            options.append(f"offsets={[member.offset for member in struct.members]}")
        ends = (end_of(member.type) for member in struct.members)
        if triple := next((e for e in ends if isinstance(e, Scalar) and e.lanes == 3), None):
            is_padded = triple.size > 3 * triple.dtype.itemsize
            options.append('language="opencl"' if is_padded else 'language="cuda"')
        shared = shared_names(struct)
        if shared and not struct.is_union:
            options.append(f"unions=[{', '.join(map(self._quoted, shared))}]")
        head = "@gpu.union(" if struct.is_union else "@gpu.struct("
        if len(line := f"{head}{', '.join(options)})") <= _WIDTH:
            return line
        wrapper = textwrap.TextWrapper(_WIDTH, " " * 4, " " * 8, break_long_words=False)
        return "\n".join([head, *(wrapper.fill(f"{option},") for option in options), ")"])

    def _quoted(self, name: str) -> str:
        return f'"{self._fields[name]}"'

    def _line(self, member: Member) -> str:
        ctype, note = member.type, ""
        if measure := self._markers.measures.get(member.name):
            default = f"{self._global(f'gpu.{measure.what}')}({self._quoted(measure.of)})"
            is_array = isinstance(ctype, Pointer)
            hint = self._array("NDArray", end_of(ctype)) if is_array else self._hint(member, ctype)
        else:
            hint, default = self._hint(member, ctype), self._default(member)
        end = end_of(ctype)
        if isinstance(end, Opaque) and end.name != "void" and member.name not in self._markers.tags:
            note = "  " + comment(f"Untyped: {end.name}.")
        return f"    {self._fields[member.name]}: {hint} = {default}{note}\n"

    def _hint(self, member: Member, ctype: CType, level: int = 0) -> str:
        """`ctype` is what is left of the member's type behind `level` pointers."""
        match ctype:
            case Scalar(enum=None):
                return self._global(_scalar_name(ctype))
            case Scalar():
                either = f"{self._class(ctype)} | {self._global('int')}"
                stored = _scalar_name(ctype)
                return either if stored == "gpu.i32" else self._noted(either, self._global(stored))
            case Array() if isinstance(item := without_arrays(ctype), Scalar):
                is_text = item.role == "text" and item is ctype.item
                hint = self._array("NDArray", item)
                return f"{hint} | {self._global('str')}" if is_text else hint
            case Array():
                return f"{self._global('list')}[{self._hint(member, ctype.item, level)}]"
            case Pointer():
                return self._pointer(member, ctype, level)
        return self._class(ctype)

    def _pointer(self, member: Member, pointer: Pointer, level: int) -> str:
        target = without_arrays(pointer.target)
        has_length = level < len(self._markers.levels.get(member.name, ()))
        where = f"{self._struct.name}.{member.name}"
        if isinstance(target, Pointer):
            forms = [f"{self._global('list')}[{self._pointer(member, target, level + 1)}]"]
        elif tag := self._markers.tags.get(member.name):
            if has_length:
                raise LayoutError(f"{where} has a tag, so it leads to one struct. Drop its length.")
            forms = list(map(self._class, tag.options))
        elif isinstance(target, Scalar):
            forms = [self._global(name) for name in ("str", "bytes") if target.role == "text"]
            forms += self._arrays(target)
        elif not isinstance(target, Struct):
            if has_length and target != Opaque("void"):
                assert isinstance(target, Opaque)
                raise LayoutError(f"{where} cannot have a length, since {target.name}.")
            return self._global("gpu.void_ptr")
        elif has_length or target is not pointer.target:
            forms = [f"{self._global('list')}[{self._class(target)}]"]
            forms += () if contains_pointers(target) else self._arrays(target)
        else:
            forms = [self._class(target)]
        return " | ".join([*forms, "None"])

    def _arrays(self, item: CType) -> list[str]:
        return [self._array("NDArray", item), self._array("gpu.Buffer", item)]

    def _array(self, container: str, item: CType) -> str:
        if not isinstance(item, Scalar):
            hint = f"{self._global(container)}[{self._global('np.void')}]"
            return self._noted(hint, self._class(item))
        name = "bool_" if item.dtype.kind == "b" else item.dtype.name
        lane = f"ml_dtypes.{name}" if name in PUBLIC_NAMES else f"np.{name}"
        hint = f"{self._global(container)}[{self._global(lane)}]"
        if item.enum:
            return self._noted(hint, self._class(item))
        return self._noted(hint, self._global(_scalar_name(item))) if item.lanes > 1 else hint

    def _noted(self, hint: str, note: str) -> str:
        return f"{self._global('Annotated')}[{hint}, {note}]"

    def _default(self, member: Member) -> str:
        ctype = member.type
        lengths = ", ".join(map(self._length, self._markers.counted_by(member.name)))
        if isinstance(ctype, Array):
            arguments = [*map(str, shape_of(ctype)), *[f"counted_by=[{lengths}]"] * bool(lengths)]
            return f"{self._global('gpu.inline')}({', '.join(arguments)})"
        if isinstance(ctype, Struct):
            return f"{self._global('field')}(default_factory={self._class(ctype)})"
        if not isinstance(ctype, Scalar):
            return f"{self._global('gpu.counted_by')}({lengths})" if lengths else "None"
        if ctype.enum:
            names = constant_names(name for name, _ in ctype.enum.constants)
            zeros = (names[name] for name, value in ctype.enum.constants if value == 0)
            return next((f"{self._class(ctype)}.{name}" for name in zeros), "0")
        if ctype.lanes > 1:
            return str((0,) * ctype.lanes)
        return "False" if ctype.dtype.kind == "b" else "0"

    def _length(self, rule: Rule) -> str:
        def factor(each: int | str) -> str:
            return (
                self._module.field_path(self._struct, each) if isinstance(each, str) else str(each)
            )

        text = spelled(rule, factor)
        return text if isinstance(rule, int) else f'"{text}"'


def _look_of(kind: Struct | Enumeration) -> object:
    """Equal for each reading of one type. The compiler does not tell its namespace."""
    if isinstance(kind, Enumeration):
        return kind
    ends = (end_of(member.type) for member in kind.members)
    held = ((end, end.enum) if isinstance(end, Scalar) else getattr(end, "name", 0) for end in ends)
    return (
        kind.name,
        *((member.name, member.offset, member.type.size) for member in kind.members),
        *held,
    )


def _scalar_name(scalar: Scalar) -> str:
    dtype = scalar.dtype
    if scalar.lanes > 1:
        return f"gpu.{LANE_NAMES[dtype.str[1:]]}{scalar.lanes}"
    if dtype.kind == "b":
        return "bool"
    return f"gpu.{PUBLIC_NAMES.get(dtype.name) or f'{dtype.kind}{8 * dtype.itemsize}'}"
