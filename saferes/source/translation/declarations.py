"""Rewrites declarations and the names of types."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field

from saferes.source.declarators import KERNEL_WORDS, SPACES
from saferes.source.translation.attributes import ATTRIBUTE_WORDS, AttributeRewriter, Attributes
from saferes.source.translation.expressions import SIZES
from saferes.source.translation.names import LONG, Meaning, NameScope, Role, in_cpp

_SPELLINGS = {
    "restrict": "__restrict__",
    "register": "",
    "_Bool": "bool",
    **dict.fromkeys(KERNEL_WORDS, "__global__"),
}
_QUALIFIERS = frozenset(
    """const volatile restrict register static extern typedef inline
    __forceinline__ read_only __read_only write_only __write_only read_write
    __read_write""".split()  # noqa: SIM905
).union(SPACES, KERNEL_WORDS)
_NUMBER_WORDS = frozenset(
    "void bool _Bool char short int long signed unsigned float double auto".split()  # noqa: SIM905
)
_TYPEOF = frozenset({"typeof", "__typeof", "__typeof__"})
_TAGGED = frozenset({"struct", "union", "enum"})
_LOCAL_POINTER = (
    "a pointer that is itself in __local memory needs a typedef, "
    "as in `typedef __global int *P; __local P p;`"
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
    cpp: str = ""  # The type, without its attributes.
    words: dict[str, int] = field(default_factory=dict)  # Where each keyword is.
    attributes: Attributes = field(default_factory=dict)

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
    attributes: Attributes = field(default_factory=dict)


class DeclarationRewriter(AttributeRewriter):
    @abstractmethod
    def _struct(self) -> Meaning: ...

    @abstractmethod
    def _enum(self) -> Meaning: ...

    def _starts_type(self, ahead: int) -> bool:
        word = self._draft.peek(ahead)
        keywords = _QUALIFIERS, _NUMBER_WORDS, _TAGGED, _TYPEOF, ATTRIBUTE_WORDS
        if any(word in each for each in keywords):
            return True
        is_called = self._draft.peek(ahead + 1) == "(" and not self._names.meaning(word)
        return not is_called and self._names.is_type(word)

    def _declaration(self, attributes: Attributes) -> NameScope | None:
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
                raise draft.error(_LOCAL_POINTER)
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
        realigned = base.realigned or "aligned" in (start.attributes | declared.attributes).values()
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
            if word in ATTRIBUTE_WORDS:
                found.attributes |= self._attributes()
                continue
            start = draft.at
            if word in _QUALIFIERS or word in _NUMBER_WORDS:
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
            found.cpp += f" {draft.spelled(start)}"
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
