"""Rewrites types and declarations."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, field

from saferes.source.declarators import KERNEL_WORDS, SPACES
from saferes.source.tokens import closing
from saferes.source.translation.draft import Draft
from saferes.source.translation.expressions import SIZES, ExpressionRewriter
from saferes.source.translation.names import ENUM, LONG, Meaning, Names, NameScope, Role, in_cpp

_SPELLINGS = {
    "restrict": "__restrict__",
    "register": "",
    "_Bool": "bool",
    **dict.fromkeys(KERNEL_WORDS, "__global__"),
}
_QUALIFIERS = frozenset(
    """const volatile restrict __restrict __restrict__ register static extern typedef inline
    __inline __inline__ __forceinline__ read_only __read_only write_only __write_only read_write
    __read_write""".split()  # noqa: SIM905
).union(SPACES, KERNEL_WORDS)
_NUMBER_WORDS = frozenset(
    "void bool _Bool char short int long signed unsigned float double auto".split()  # noqa: SIM905
)
_TYPEOF = frozenset({"typeof", "__typeof", "__typeof__"})
_TAGGED = frozenset({"struct", "union", "enum"})
_ATTRIBUTES = frozenset({"__attribute", "__attribute__", "_Alignas"})
_KEPT_ATTRIBUTES = frozenset({"aligned", "packed", "noinline"})
_HINTS = frozenset(
    {"reqd_work_group_size", "work_group_size_hint", "vec_type_hint", "opencl_unroll_hint"}
    | {"always_inline", "overloadable", "unused", "const", "pure", "nosvm", "convergent"}
    | {"max_constant_size"}
)
_MISPLACED_LOCAL = (
    "declare variables in __local memory and pointers to it in separate statements, "
    "and write __local before the type, outside any typedef"
)


@dataclass
class DeclarationStart:
    """What comes before the names in a declaration."""

    meaning: Meaning | None = None
    typedef: str = ""  # The name that the type was given by.
    words: dict[str, int] = field(default_factory=dict)  # Where each keyword is.
    attributes: set[str] = field(default_factory=set)

    @property
    def local_at(self) -> int | None:
        return self.words.get("__local", self.words.get("local"))


@dataclass
class Declarator:
    name: str = ""
    is_pointer: bool = False
    is_array: bool = False
    is_local_pointer: bool = False  # Whether the pointer itself is `__local`.
    parameters: NameScope | None = None  # Of a function.
    attributes: set[str] = field(default_factory=set)


class DeclarationRewriter(ExpressionRewriter):
    def __init__(self, draft: Draft, names: Names, sized: Set[str]) -> None:
        super().__init__(draft, names, sized)
        self._members: list[str] = []
        self._packs = any(token.text.startswith("#pragma pack") for token in draft.tokens)
        self._item_declares = True  # If not, what is hoisted would outlast its scope.

    def _starts_type(self, ahead: int) -> bool:
        word = self._draft.peek(ahead)
        keywords = _QUALIFIERS, _NUMBER_WORDS, _TAGGED, _TYPEOF, _ATTRIBUTES
        return any(word in each for each in keywords) or self._names.is_type(word)

    def _declaration(self, attributes: Set[str] = frozenset()) -> NameScope | None:
        """Stops before the body of a function, and then returns its parameters."""
        draft = self._draft
        if self._static_assertion():
            return None
        start = self._specifiers()
        start.attributes |= attributes
        is_typedef, pointers = "typedef" in start.words, set()
        while draft.peek() != ";":
            declared = self._declarator(start)
            meaning = self._typedef(start, declared) if is_typedef else Meaning(Role.VALUE)
            self._names.current.names[declared.name] = meaning
            if declared.is_local_pointer:
                raise draft.error(_MISPLACED_LOCAL)
            pointers.add(declared.is_pointer)
            if declared.parameters and draft.peek() == "{":
                return declared.parameters
            if draft.take("="):
                self._initializer()
            if not draft.take(","):
                break
        if start.local_at is not None and False in pointers:
            if is_typedef or True in pointers:
                raise draft.error(_MISPLACED_LOCAL)
            draft.new[start.local_at] = "__shared__"
        draft.expect(";")
        return None

    def _static_assertion(self) -> bool:
        draft = self._draft
        if not draft.take("_Static_assert"):
            return False
        draft.new[draft.last] = "static_assert"
        draft.expect("(")
        self._arguments()
        draft.expect(";")
        return True

    def _typedef(self, start: DeclarationStart, declared: Declarator) -> Meaning:
        base = start.meaning or Meaning(Role.TYPE)
        realigned = base.realigned or "aligned" in start.attributes | declared.attributes
        is_derived = declared.is_pointer or declared.is_array
        role = Role.TYPE if is_derived and base.role is not Role.EMPTY else base.role
        return Meaning(role, realigned=realigned)

    def _type_name(self) -> Role:
        start = self._specifiers()
        return self._typedef(start, self._declarator(start)).role

    def _specifiers(self) -> DeclarationStart:
        draft, found = self._draft, DeclarationStart()
        first = draft.at
        while (word := draft.peek()).isidentifier():
            if word in _ATTRIBUTES:
                found.attributes |= self._attributes()
            elif word in _QUALIFIERS or word in _NUMBER_WORDS:
                self._keyword(found.words)
                if word in _NUMBER_WORDS:
                    found.meaning = Meaning(Role.TYPE)
            elif found.meaning:
                break
            elif word in _TAGGED:
                found.words[word] = draft.at
                found.meaning = self._enum() if word == "enum" else self._struct()
            elif word in _TYPEOF:
                found.meaning = self._typeof()
            else:
                found.meaning = self._names.use(draft.tokens[draft.advance()]) or Meaning(Role.TYPE)
                found.typedef = word
        if not found.meaning:
            raise draft.error("expected a type")
        if "enum" in found.words and draft.peek() == ";":
            draft.cut(first)  # All that it declares was hoisted.
        return found

    def _keyword(self, seen: dict[str, int]) -> None:
        """`seen` are the other keywords of the same type, and gets this one."""
        draft = self._draft
        word = draft.peek()
        index = draft.advance()
        if word in SPACES or word == "const":  # Pointers need no address space in CUDA.
            is_const = SPACES.get(word, "constant") == "constant"
            said = seen.keys() & {"const", "constant", "__constant"}
            draft.new[index] = "const" if is_const and not said else ""
        elif word == "long":
            draft.new[index] = "" if word in seen else LONG
        else:
            draft.new[index] = _SPELLINGS.get(word, word)
        seen[word] = index

    def _typeof(self) -> Meaning:
        draft = self._draft
        draft.new[draft.advance()] = "typename saferes_object<decltype"
        draft.expect("(")
        with self._for_its_type():
            self._expression()
        draft.expect(")")
        draft.after[draft.last] += ">::type"
        return Meaning(Role.TYPEOF)

    def _declarator(self, start: DeclarationStart) -> Declarator:
        declared = Declarator()
        self._read_declarator(declared)
        assert start.meaning
        if start.meaning.role is Role.EMPTY and "typedef" not in start.words:
            raise self._draft.error("a struct without members is not translated; give it one")
        if start.meaning.realigned and declared.is_pointer:
            name = in_cpp(start.typedef)
            self._draft.hoist(
                f" static_assert(alignof({name}) >= saferes_own_alignment<{name}>(), "
                '"a pointer to a typedef that lowers an alignment is not translated");'
            )
        return declared

    def _read_declarator(self, declared: Declarator) -> None:
        draft = self._draft
        declared.attributes |= self._attributes()
        while draft.take("*"):
            declared.is_pointer = True
            declared.is_local_pointer |= self._qualifiers(declared)
        if draft.peek() == "(" and draft.peek(1) != ")" and not self._starts_type(1):
            draft.advance()
            self._read_declarator(declared)
            draft.expect(")")
        elif draft.peek().replace("$", "_").isidentifier():
            declared.name = draft.tokens[draft.advance()].text
        while draft.peek() in ("[", "("):
            if draft.take("["):
                declared.is_array = True
                self._qualifiers(declared)
                if draft.peek() != "]":
                    self._expression()
                draft.expect("]")
            else:
                declared.parameters = self._parameters(declared.name)
        declared.attributes |= self._attributes()

    def _qualifiers(self, declared: Declarator) -> bool:
        """Returns whether `__local` is among them."""
        seen: dict[str, int] = {}
        declared.attributes |= self._attributes()
        while self._draft.peek() in _QUALIFIERS:
            self._keyword(seen)
            declared.attributes |= self._attributes()
        return "local" in map(SPACES.get, seen)

    def _parameters(self, function: str) -> NameScope:
        draft = self._draft
        opening = draft.advance()
        if (draft.peek(), draft.peek(1)) == ("void", ")"):
            draft.new[draft.advance()] = ""
        if function in self._sized:
            draft.after[opening] += f"const saferes_sizes &{SIZES}" + "," * (draft.peek() != ")")
        with self._names.inside(NameScope()) as scope:
            while not draft.take(")"):
                if not draft.take("..."):
                    scope.names[self._declarator(self._specifiers()).name] = Meaning(Role.VALUE)
                if draft.peek() != ")":
                    draft.expect(",")
        return scope

    def _attributes(self) -> set[str]:
        """NVRTC ignores attributes that it does not know, so each one is judged here."""
        draft = self._draft
        found: set[str] = set()
        while draft.peek() in _ATTRIBUTES:
            is_standard = draft.peek() == "_Alignas"
            start = draft.advance()
            draft.expect("(")
            if is_standard:
                draft.new[start] = "alignas"
                self._arguments()
                continue
            draft.expect("(")
            listed = set()
            while not draft.take(")"):
                if not draft.take(","):
                    listed.add(self._attribute())
            draft.expect(")")
            if not listed & _KEPT_ATTRIBUTES:
                draft.cut(start)
            found |= listed
        return found

    def _attribute(self) -> str:
        draft = self._draft
        name = draft.peek().strip("_")
        if name not in _HINTS and name not in _KEPT_ATTRIBUTES:
            raise draft.error(f"the attribute {name} is not translated")
        start = draft.advance()
        if name in _HINTS:
            end = closing(draft.tokens, draft.at) if draft.peek() == "(" else start
            while draft.last < end:
                draft.advance()
            draft.cut(start)
        elif draft.take("("):
            self._arguments()
        return name

    def _struct(self) -> Meaning:
        draft = self._draft
        keyword = draft.advance()
        attributes = self._attributes()
        tag = draft.tokens[draft.advance()] if draft.peek().isidentifier() else None
        if not draft.take("{"):
            return (tag and self._names.tag(tag.text)) or Meaning(Role.TYPE)
        if tag:
            self._names.define_struct(tag)
        first = len(self._members)
        with self._names.inside(NameScope(is_struct=True)) as scope:
            while not draft.take("}"):
                if not (draft.take(";") or self._static_assertion()):
                    self._member_declaration(scope)
        members = self._members[first:]  # With those of the structs that are defined inside.
        # NVRTC silently ignores `packed` and `aligned` after the brace that ends a type.
        after_brace = draft.last + 1
        attributes |= self._attributes()
        draft.after[keyword] += f" {draft.cut(after_brace)}"
        if self._packs or "packed" in attributes:
            self._unaligned.update(members)
        meaning = Meaning(Role.TYPE if members else Role.EMPTY)
        if tag:
            self._names.current.tags[tag.text] = meaning
        return meaning

    def _member_declaration(self, scope: NameScope) -> None:
        draft = self._draft
        start = self._specifiers()
        assert start.meaning
        while draft.peek() != ";":
            declared = self._declarator(start)
            self._members.append(declared.name)
            scope.hiding.add(declared.name)
            if start.meaning.realigned or "packed" in start.attributes | declared.attributes:
                self._unaligned.add(declared.name)
            if draft.take(":"):
                self._expression(commas=False)
            if not draft.take(","):
                break
        draft.expect(";")

    def _enum(self) -> Meaning:
        """In C an enum is an integer type, and its constants are ints. In C++ neither holds."""
        draft, scope = self._draft, self._names.current
        keyword = draft.advance()
        attributes = self._attributes()
        tag = draft.tokens[draft.advance()].text if draft.peek().isidentifier() else ""
        meaning = self._names.tag(tag)
        if draft.take("{"):
            if not self._item_declares:
                raise draft.error("an enum that is defined inside a statement is not translated")
            meaning = Meaning(Role.TYPE, f"{ENUM}{draft.last}")
            values = self._enumerators()
            attributes |= self._attributes()
            listed = ", ".join([str(int("packed" in attributes)), *values.values()])
            draft.hoist(f" typedef decltype(saferes_integer_for<{listed}>()) {meaning.spelling};")
            for name, value in values.items():
                typed = f"saferes_enumerator<{value}, {meaning.spelling}>()"
                draft.hoist(f" static constexpr auto {in_cpp(name)} = {typed};")
                scope.names[name] = Meaning(Role.VALUE)
            if tag:
                scope.tags[tag] = meaning
        if not (meaning and meaning.spelling):
            raise draft.tokens[keyword].error(f"enum {tag} is not defined")
        if "aligned" in attributes:
            raise draft.tokens[keyword].error("the attribute aligned is not translated on an enum")
        draft.cut(keyword)
        draft.new[keyword] = meaning.spelling
        return meaning

    def _enumerators(self) -> dict[str, str]:
        """Returns what each is called until the enum is complete, and so has its type."""
        draft, values, value = self._draft, {}, "0"
        while not draft.take("}"):
            name = draft.peek()
            early = values[name] = f"saferes_enumerator_{draft.advance()}"
            self._attributes()
            if draft.take("="):
                value = draft.cut(self._expression(commas=False).start)
            draft.hoist(f" static constexpr auto {early} = saferes_enumerator<({value})>();")
            self._names.current.names[name] = Meaning(Role.VALUE, early)
            value = f"{early} + ({LONG})1"
            if draft.peek() != "}":
                draft.expect(",")
        return values
