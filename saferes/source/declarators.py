"""Reads OpenCL C types from preprocessed tokens, and lays structs out by OpenCL's rules."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from saferes.errors import CompileError
from saferes.source.budget import over_limit
from saferes.source.expressions import evaluate
from saferes.source.field_counts import MAX_DECLARED_FIELDS, FieldCounts, more_fields_than
from saferes.source.layouts import OFFSET_TARGET
from saferes.source.scalars import (
    FUNCTION,
    INTEGER_WORDS,
    bit_field,
    built_in_type,
    enum_type,
    number,
)
from saferes.source.tokens import Token, closing, outermost, spell, tokenize
from saferes.structs.ctype import (
    Array,
    CType,
    Flaw,
    Member,
    Opaque,
    Pointer,
    Scalar,
    Struct,
    round_up,
)

SPACES = {
    prefix + space: space
    for space in ("global", "local", "constant", "private", "generic")
    for prefix in ("", "__")
}
KERNEL_WORDS = frozenset({"kernel", "__kernel"})
_STORAGE = KERNEL_WORDS | {"typedef", "static", "extern", "inline"}
_IGNORED = frozenset({"volatile", "restrict", "register"}) | {
    prefix + access for access in ("read_only", "write_only", "read_write") for prefix in ("", "__")
}
# What `aligned` means when it has no argument.
_WIDEST_ALIGNMENT = "sizeof(struct { char c __attribute__((aligned)); })"
UNREAD = Flaw("", "is declared in a way that saferes cannot read")

# Gives the value of a constant expression that is too hard to work out here, or None.
Oracle = Callable[[str], int | None]


@dataclass(frozen=True)
class Type:
    ctype: CType
    space: str = ""
    const: bool = False
    inner: Type | None = None  # What a pointer or an array holds.
    align: int = 0  # Where an attribute gives it.


@dataclass
class Specifiers:
    """What comes before the names in a declaration."""

    type: Type = field(default_factory=lambda: Type(Opaque("")))
    spelling: str = ""  # Of the type alone, such as "struct Grid".
    words: set[str] = field(default_factory=set)  # `typedef`, `kernel` and the like.
    attributes: dict[str, list[Token]] = field(default_factory=dict)


class TypeReader:
    """A cursor over tokens, with the names declared so far. Its methods raise `CompileError`."""

    def __init__(self, tokens: Sequence[Token], oracle: Oracle) -> None:
        self.tokens = tokens
        self._oracle = oracle
        self.at = 0
        self.typedefs: dict[str, Type] = {}
        self.constants: dict[str, int] = {"true": 1, "false": 0}
        self.enums: dict[int, Scalar] = {}  # By the index of the opening brace.
        self.declared: dict[str, CType] = {}  # By typedef, and by tag as in "struct Grid".
        self._alignments: dict[Struct, int] = {}
        self._counts = FieldCounts()
        self._packing: list[int] = [0]

    def peek(self, ahead: int = 0) -> str:
        index = self.at + ahead
        return self.tokens[index].text if index < len(self.tokens) else ""

    def take(self, text: str) -> bool:
        found = self.peek() == text
        self.at += found
        return found

    def expect(self, text: str) -> None:
        if not self.take(text):
            raise self.here.error(f"expected '{text}'")

    @property
    def here(self) -> Token:
        return self.tokens[min(self.at, len(self.tokens) - 1)]

    def until(self, *ends: str) -> Sequence[Token]:
        """Advance to the first of `ends` that is outside brackets."""
        start = self.at
        stops = (i for i in outermost(self.tokens, start) if self.tokens[i].text in ends)
        self.at = next(stops, len(self.tokens))
        return self.tokens[start : self.at]

    def pragma(self) -> bool:
        """Pass over a pragma, if one is next."""
        text = self.peek().replace(" ", "")
        if text.startswith("#pragmapack("):
            words = text.removeprefix("#pragmapack(").rstrip(")").split(",")
            if words[0] == "push":
                self._packing.append(self._packing[-1])
            elif words[0] == "pop" and len(self._packing) > 1:
                self._packing.pop()
            if words[-1].isdigit() or not words[-1]:
                self._packing[-1] = int(words[-1] or 0)
        self.at += text.startswith("#pragma")
        return text.startswith("#pragma")

    def specifiers(self) -> Specifiers:
        found = Specifiers()
        integer: list[str] = []
        space, const = "", False
        while (word := self.peek()).isidentifier():
            if word.startswith("__attribute"):
                found.attributes |= self.attributes()
                continue
            if word == "_Alignas":
                self.at += 2
                found.attributes["aligned"] = list(self.until(")"))
            elif word in ("struct", "union", "enum"):
                found.type, found.spelling = self._tagged()
                continue
            elif word in SPACES:
                space = SPACES[word]
            elif word == "const":
                const = True
            elif word in _STORAGE:
                found.words.add(word)
            elif word in INTEGER_WORDS:
                integer.append(word)
                found.spelling = " ".join(integer)
                found.type = self.named(found.spelling)
            elif word not in _IGNORED:
                if found.spelling:
                    break
                found.type, found.spelling = self.named(word), word
            self.at += 1
        if not found.spelling:
            raise self.here.error("expected a type")
        found.type = _qualified(found.type, space, const)
        return found

    def named(self, name: str) -> Type:
        return self.typedefs.get(name) or Type(built_in_type(name, "opencl") or Opaque(name))

    def define(self, name: str, declared: Type) -> None:
        """Note a typedef. A type that has no tag takes its name."""
        ctype = declared.ctype
        if isinstance(ctype, Struct):
            ctype.name = ctype.name or name
            ctype.aliases.add(name)
            if declared.align and not ctype.size % declared.align:
                ctype.alignment = max(ctype.alignment, declared.align)
        elif isinstance(ctype, Scalar) and ctype.enum and not ctype.enum.name:
            ctype = enum_type(name, ctype.enum.constants, ctype)
        self.typedefs[name] = replace(declared, ctype=ctype)
        self.declared[name] = ctype

    def declarator(self, base: Type) -> tuple[int | None, Type]:
        """Where the declared name is, if there is one, and its type. Stops at a function's `(`."""
        while self.take("*"):
            base = Type(Pointer(base.ctype), inner=base)
            self.attributes()
            while (word := self.peek()) in SPACES or word in _IGNORED or word == "const":
                base = _qualified(base, SPACES.get(word, ""), word == "const")
                self.at += 1
                self.attributes()
        if self.peek() == "(" and self.peek(1) in ("*", "("):  # As in `float (*rows)[4]`.
            inside, self.at = self.at + 1, closing(self.tokens, self.at) + 1
            if self.peek() == "(":
                base, self.at = Type(FUNCTION), closing(self.tokens, self.at) + 1
            base = self._arrays(base)
            after, self.at = self.at, inside
            name, base = self.declarator(base)
            self.at = after
            return name, base
        name = self.at if self.peek().isidentifier() and "__attribute" not in self.peek() else None
        self.at += name is not None
        return name, self._arrays(base)

    def attributes(self) -> dict[str, list[Token]]:
        """The arguments of each attribute that comes next, by its name."""
        found: dict[str, list[Token]] = {}
        while self.peek().startswith("__attribute"):
            end = closing(self.tokens, min(self.at + 1, len(self.tokens) - 1))
            self.at += 3
            while self.at < end - 1:
                words = self.until(",", ")")
                if words:
                    found[words[0].text.strip("_")] = list(words[2:-1])
                self.at += 1
            self.at = end + 1
        return found

    def attributed(self, base: Type, attributes: dict[str, list[Token]]) -> Type:
        """`base` as a typedef's attributes change it."""
        if attributes.keys() & {"ext_vector_type", "vector_size", "mode"}:
            return Type(Opaque("a compiler's own vector type"))
        if "aligned" in attributes:
            return replace(base, align=self.constant(attributes["aligned"]))
        return base

    def constant(self, tokens: Sequence[Token]) -> int:
        """The value of an integer constant expression."""
        try:
            return self._evaluate(tokens)
        except CompileError:
            if (value := self._oracle(spell(tokens) or _WIDEST_ALIGNMENT)) is None:
                raise
            return value

    def _evaluate(self, tokens: Sequence[Token]) -> int:
        """Knows enumerators, casts and `sizeof` of types."""
        numbers: list[Token] = []
        index = 0
        while index < len(tokens):
            token = tokens[index]
            sizing = token.text == "sizeof" and index + 2 < len(tokens)
            start = index + sizing
            if tokens[start].text == "(" and self._starts_type(tokens[start + 1 : start + 2]):
                end = closing(tokens, start)
                if sizing:
                    numbers.append(token.saying(f"{self._size_of(tokens[start + 1 : end])}u"))
                index = end
            elif token.text in self.constants:
                numbers += tokenize(f"({self.constants[token.text]})")
            else:
                numbers.append(token)
            index += 1
        return evaluate(numbers, self.here)

    def _starts_type(self, first: Sequence[Token]) -> bool:
        word = first[0].text if first else ""
        return word in ("struct", "union", "enum") or not isinstance(self.named(word).ctype, Opaque)

    def _size_of(self, tokens: Sequence[Token]) -> int:
        outer = self.tokens, self.at
        self.tokens, self.at = tokens, 0
        try:
            return self.declarator(self.specifiers().type)[1].ctype.size
        finally:
            self.tokens, self.at = outer

    def _arrays(self, base: Type) -> Type:
        counts = []
        while self.take("["):
            size = [t for t in self.until("]") if t.text not in _IGNORED | {"const", "static"}]
            counts.append(self.constant(size) if size else 0)
            self.expect("]")
        for count in reversed(counts):
            base = Type(Array(base.ctype, count, count * base.ctype.size), inner=base)
        return base

    def _tagged(self) -> tuple[Type, str]:
        keyword = self.peek()
        self.at += 1
        attributes = self.attributes()
        tag = self.peek() if self.peek().isidentifier() else ""
        self.at += bool(tag)
        spelling = f"{keyword} {tag}".strip()
        if keyword == "enum":
            return Type(self._enum(tag, attributes)), spelling
        struct = self.declared.setdefault(spelling, Struct(tag, 0)) if tag else Struct("", 0)
        assert isinstance(struct, Struct)
        if self.take("{"):
            struct.flaw = UNREAD
            fields = self._fields(struct)
            self._lay_out(struct, fields, attributes | self.attributes(), keyword == "union")
            if self._counts.of(struct) > MAX_DECLARED_FIELDS:
                problem = f"this {keyword} {more_fields_than(MAX_DECLARED_FIELDS)}. Use arrays."
                raise over_limit(self.here, problem)
        return Type(struct), spelling

    def _enum(self, tag: str, attributes: dict[str, list[Token]]) -> CType:
        if not self.take("{"):
            return self.declared.get(f"enum {tag}", number("i4"))
        brace = self.at - 1
        constants = self._enumerators()
        integer = _enum_integer(constants.values(), "packed" in attributes | self.attributes())
        ctype = self.enums[brace] = enum_type(tag, constants.items(), integer)
        if tag:
            self.declared[f"enum {tag}"] = ctype
        return ctype

    def _enumerators(self) -> dict[str, int]:
        found, value = {}, 0
        while not self.take("}"):
            name = self.peek()
            self.at += 1
            self.attributes()
            if self.take("="):
                value = self.constant(self.until(",", "}"))
            self.constants[name] = found[name] = value
            value += 1
            if self.peek() != "}":
                self.expect(",")
        return found

    def _fields(self, struct: Struct) -> list[tuple[str, Type, dict[str, list[Token]]]]:
        fields = []
        while not self.take("}"):
            if self.pragma() or self.take(";"):
                continue
            common = self.specifiers()
            while True:
                index, declared = self.declarator(common.type)
                name = "" if index is None else self.tokens[index].text
                if self.take(":"):
                    self.until(",", ";")
                    struct.flaw = bit_field(name)
                if name or common.spelling in ("struct", "union"):
                    fields.append((name, declared, common.attributes | self.attributes()))
                if not self.take(","):
                    break
            self.expect(";")
        return fields

    def _lay_out(
        self,
        struct: Struct,
        fields: list[tuple[str, Type, dict[str, list[Token]]]],
        attributes: dict[str, list[Token]],
        union: bool,
    ) -> None:
        if struct.flaw is not UNREAD:
            return
        members: list[Member] = []
        end, widest = 0, self.constant(attributes["aligned"]) if "aligned" in attributes else 1
        for name, declared, own in fields:
            align = self._alignment(declared)
            if not align:
                struct.flaw = Flaw(name, "has a type that saferes cannot lay out")
                return
            if "packed" in attributes or "packed" in own:
                align = 1
            if "aligned" in own:
                align = max(align, self.constant(own["aligned"]))
            align = min(align, self._packing[-1] or align)
            offset = 0 if union else round_up(end, align)
            members.append(Member(name, offset, declared.ctype))
            end, widest = max(end, offset + declared.ctype.size), max(widest, align)
        struct.size = round_up(end, widest)
        offset_only = [member for member in members if union and member.name == OFFSET_TARGET]
        struct.members = offset_only or members
        struct.is_union = union and not offset_only
        struct.alignment = self._alignments[struct] = widest
        struct.flaw = None

    def _alignment(self, declared: Type) -> int:
        """0 where the type is not known."""
        ctype = declared.ctype
        if isinstance(ctype, Array) and declared.inner:
            natural = self._alignment(declared.inner)
        elif isinstance(ctype, Struct):
            natural = self._alignments.get(ctype, 0)
        else:
            natural = ctype.size if isinstance(ctype, Scalar | Pointer) else 0
        return natural and (declared.align or natural)


def _enum_integer(values: Collection[int], packed: bool) -> Scalar:
    """Compilers differ on the sign of a plain enum, so that is taken for an `int`."""
    # A value such as `~0u` was worked out in 64 bits.
    values = [value - 2**64 if value >= 2**64 - 2**31 else value for value in values]
    low, high = min(values, default=0), max(values, default=0)
    bits = max(high, ~low).bit_length() + (low < 0)
    if not packed and max(high, ~low).bit_length() <= 32:
        return number("i4")
    size = next((size for size in (1, 2, 4) if bits <= 8 * size), 8)
    return number(f"{'i' if low < 0 else 'u'}{size}")


def _qualified(base: Type, space: str, const: bool) -> Type:
    if isinstance(base.ctype, Array) and base.inner:
        return replace(base, inner=_qualified(base.inner, space, const))
    return replace(base, space=space or base.space, const=const or base.const)
