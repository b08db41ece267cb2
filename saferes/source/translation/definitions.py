"""Rewrites the definitions of structs, unions and enums, so that they keep OpenCL's layout."""

from __future__ import annotations

import re
from collections.abc import Iterator, Set
from typing import NamedTuple

from saferes.source.translation.declarations import DeclarationRewriter
from saferes.source.translation.draft import CppText
from saferes.source.translation.names import ENUM, LONG, Meaning, Names, NameScope, Role, in_cpp

_TWIN = "saferes_twin_"
_DEFINED_INSIDE = re.compile(rf"\b(?:struct|union|decltype)\b|{_TWIN}")  # Or it may be.


class MemberText(NamedTuple):
    end: int  # The token after which its attributes go.
    type: str  # One with its alignment, or "" if that cannot be named before the member.
    packed: bool
    alignments: list[str]


class DefinitionRewriter(DeclarationRewriter):
    def __init__(self, draft: CppText, names: Names, sized: Set[str]) -> None:
        super().__init__(draft, names, sized)
        self._member_names: list[str] = []
        self._packs = any(token.text.startswith("#pragma pack") for token in draft.tokens)
        self._item_declares = True  # If not, what is hoisted would outlast its scope.

    def _struct(self) -> Meaning:
        draft = self._draft
        keyword = draft.advance()
        attributes = self._attributes()
        tag = draft.tokens[draft.advance()] if draft.peek().isidentifier() else None
        if not draft.take("{"):
            return (tag and self._names.tag(tag.text)) or Meaning(Role.TYPE)
        if tag:
            self._names.define_struct(tag)
        known = len(self._member_names)
        members: list[MemberText] = []
        with self._names.inside(NameScope(is_struct=True)) as scope:
            while not draft.take("}"):
                if not (draft.take(";") or self._static_assertion()):
                    members += self._members(scope)
        after_brace = draft.last + 1
        attributes |= self._attributes()
        packed = "packed" in attributes.values()
        self._align(keyword, self._take_alignments(attributes), members, packed)
        draft.after[keyword] += f" {draft.cut(after_brace)}"  # NVRTC would ignore them there.
        names = self._member_names[known:]  # With those of the structs that are defined inside.
        if packed or self._packs:
            self._unaligned.update(names)
        meaning = Meaning(Role.TYPE if names else Role.EMPTY)
        if tag:
            self._names.current.tags[tag.text] = meaning
        return meaning

    def _members(self, scope: NameScope) -> Iterator[MemberText]:
        """Those of one declaration."""
        draft = self._draft
        previous, start = draft.last, self._specifiers()
        assert start.meaning
        common = self._take_alignments(start.attributes)
        if draft.peek() == ";":
            yield self._unnamed_member(previous, start.cpp, common)
        while draft.peek() != ";":
            declared = self._declarator(start)
            self._member_names.append(declared.name)
            scope.hiding.add(declared.name)
            packed = "packed" in (start.attributes | declared.attributes).values()
            if packed or start.meaning.realigned:
                self._unaligned.add(declared.name)
            named = "void *" if declared.is_pointer else "" if "{" in start.cpp else start.cpp
            own = self._take_alignments(declared.attributes)
            yield MemberText(draft.last, named, packed, common + own)
            if draft.take(":"):
                self._expression(commas=False)
            if not draft.take(","):
                break
        draft.expect(";")

    def _unnamed_member(self, previous: int, cpp: str, alignments: list[str]) -> MemberText:
        """Its attributes go before it. A named twin tells which alignment it has of itself."""
        twin = f"{_TWIN}{previous}" * bool(alignments)
        if twin:
            if _TWIN in cpp:  # Each level would double the text.
                raise self._draft.error("aligned is not translated on two nested unnamed members")
            self._draft.after[previous] += f" typedef {cpp} {twin};"
        return MemberText(previous, twin, False, alignments)

    def _align(self, keyword: int, own: list[str], members: list[MemberText], packed: bool) -> None:
        """`aligned` only raises an alignment in OpenCL C, where NVRTC lets it lower one too.

        The struct's `own` is the same as that of its first member. Where that cannot be written,
        `alignas` takes its place, which is an error if it lowers.
        """
        draft = self._draft
        if members and members[0].type and not self._packs:
            members[0].alignments.extend(own)
        elif own:
            if not (packed or self._packs):
                types = (member.type for member in members if member.type and not member.packed)
                own += [f"alignof({named})" for named in types if not _DEFINED_INSIDE.search(named)]
            draft.after[keyword] += f" alignas(saferes_most({', '.join(own)}))"
        for end, named, is_packed, alignments in members:
            is_loose = packed or is_packed
            natural = [f"alignof({named})"] * bool(named and not is_loose)
            most = f"saferes_most({', '.join(alignments + natural)})"
            if alignments and (named or is_loose):
                draft.after[end] += f" __attribute__((aligned({most})))"
            elif alignments:
                draft.after[end] += f" alignas({most})"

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
            listed = ", ".join([str(int("packed" in attributes.values())), *values.values()])
            draft.hoist(f" typedef decltype(saferes_integer_for<{listed}>()) {meaning.spelling};")
            for name, value in values.items():
                typed = f"saferes_enumerator<{value}, {meaning.spelling}>()"
                draft.hoist(f" static constexpr auto {in_cpp(name)} = {typed};")
                scope.names[name] = Meaning(Role.VALUE)
            if tag:
                scope.tags[tag] = meaning
        if not (meaning and meaning.spelling):
            raise draft.tokens[keyword].error(f"enum {tag} is not defined")
        if "aligned" in attributes.values():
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
