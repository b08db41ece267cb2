"""The types that were read from OpenCL C, once the device's compiler has confirmed them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from saferes.backends.opencl.questions import Questions
from saferes.source.confirmation import Claim, asserted, claims_about
from saferes.source.declarators import UNREAD
from saferes.source.declared import is_type_name, spelling_in
from saferes.source.scalars import built_in_type, enum_type
from saferes.structs.ctype import Array, CType, Enumeration, Flaw, Pointer, Scalar, Struct

_MISREAD = Flaw("", "is laid out by the compiler in a way that saferes does not follow")


class ConfirmedTypes:
    """What it gives are copies, so a kernel's parameters stay as they were read."""

    def __init__(
        self, declared: Mapping[str, CType], questions: Questions, macros: Collection[str]
    ) -> None:
        self._declared = declared
        self._questions = questions
        self._macros = macros

    def read(self, names: Sequence[str]) -> dict[str, CType]:
        spellings = {name: spelling_in(self._declared, name) for name in names}
        wanted = {spelling: self._declared[spelling] for spelling in spellings.values() if spelling}
        claims = [_with_alignment(claim) for claim in claims_about(wanted)]
        misread = self._refuted(claims)
        copier = _Copier(misread, self._constants(claims))
        found: dict[str, CType | None] = {}
        for name, spelling in spellings.items():
            if spelling is None:
                found[name] = built_in_type(name, "opencl") or self._unread(name)
                continue
            ctype = copier.whole(wanted[spelling])
            flaw = _MISREAD if spelling in misread else getattr(ctype, "flaw", None)
            found[name] = self._by_size(name, spelling, flaw) if flaw else ctype
        return {name: ctype for name, ctype in found.items() if ctype}

    def _refuted(self, claims: list[Claim]) -> set[Struct | str]:
        """The owners of the false ones. A compiler names only the first few at a time."""
        misread: set[Struct | str] = set()
        while any(claim.conditions for claim in claims):
            log = self._questions.objection(asserted(claims, self._macros))
            if log is None:
                break
            blamed = set(re.findall(r"saferes_type_\d+(?=_\b)", log))
            standing = [claim for claim in claims if claim.conditions]
            false = [claim for claim in standing if claim.name in blamed] or standing
            misread.update(claim.owner for claim in false)
            claims = [c._replace(conditions=[]) if c.owner in misread else c for c in claims]
        return misread

    def _constants(self, claims: list[Claim]) -> dict[Enumeration, dict[str, int]]:
        """The compiler's own values for enums, if any differs. Ours ignore casts and overflow."""
        enums = {c.ctype.enum: c.ctype for c in claims if isinstance(c.ctype, Scalar)}
        casts = {
            enum: "uint" if held.size <= 4 else "ulong" for enum, held in enums.items() if enum
        }
        checks = [
            Claim(
                f"saferes_type_{index}",
                "int",
                enums[enum],
                [f"({cast}){name} == ({cast}){value % 2**64}ul" for name, value in enum.constants],
                str(index),
            )
            for index, (enum, cast) in enumerate(casts.items())
        ]
        misread = self._refuted(checks)
        return {
            enum: self._questions.values([name for name, _ in enum.constants])
            for index, enum in enumerate(casts)
            if str(index) in misread
        }

    def _unread(self, name: str) -> CType | None:
        """A name that was not read as a type may still be one: a macro, or an unusual typedef."""
        last = name.split()[-1] if is_type_name(name) else ""
        if not last.isidentifier() or not re.search(rf"\b{last}\b", self._questions.text):
            return None
        if number := self._questions.number_type(name):
            return number
        measured = self._by_size(name, name, UNREAD)
        return measured if measured.size else None

    def _by_size(self, name: str, spelling: str, flaw: Flaw) -> Struct:
        asked = f"sizeof(*({spelling} *)0)"
        return Struct(name, self._questions.values([asked]).get(asked, 0), flaw=flaw)


def _with_alignment(claim: Claim) -> Claim:
    """No array can keep an alignment that its items' size is no multiple of, so that is free."""
    if not isinstance(struct := claim.ctype, Struct):
        return claim
    asked = f"__alignof__({claim.name})"
    enough = f"({struct.alignment} % {asked} == 0 || {struct.size} % {asked} != 0)"
    return claim._replace(conditions=[*claim.conditions, enough])


class _Copier:
    """Copies types, with the compiler's corrections."""

    def __init__(
        self, misread: Collection[Struct | str], constants: Mapping[Enumeration, dict[str, int]]
    ) -> None:
        self._misread = misread
        self._constants = constants
        self._copies: dict[Struct, Struct] = {}
        self._unfilled: list[Struct] = []

    def whole(self, ctype: CType) -> CType:
        copy = self._copy(ctype)
        while self._unfilled:
            struct = self._unfilled.pop()
            struct.members = [replace(m, type=self._copy(m.type)) for m in struct.members]
        return copy

    def _copy(self, ctype: CType) -> CType:
        match ctype:
            case Pointer():
                return replace(ctype, target=self._copy(ctype.target))
            case Array():
                return replace(ctype, item=self._copy(ctype.item))
            case Scalar(enum=Enumeration() as enum) if enum in self._constants:
                # A wide enum's values cannot be asked for, so it is left as its integer.
                told = self._constants[enum] if ctype.size <= 4 else {}
                return enum_type(enum.name, told.items(), ctype)
            case Struct():
                if ctype not in self._copies:
                    flaw = _MISREAD if ctype in self._misread else ctype.flaw
                    self._copies[ctype] = replace(ctype, flaw=flaw)
                    self._unfilled.append(self._copies[ctype])
                return self._copies[ctype]
        return ctype
