"""The types of CUDA C++, from the compiler's debug records."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from saferes.source.dwarf import Attribute, DwarfRecord, Tag
from saferes.source.mangling import unqualified_name
from saferes.source.scalars import FUNCTION, bit_field, built_in_type, enum_type, number
from saferes.source.signature import Parameter
from saferes.structs.ctype import CHAR, Array, CType, Flaw, Member, Opaque, Pointer, Scalar, Struct

_ALIASES = (Tag.TYPEDEF, Tag.CONST, Tag.VOLATILE, Tag.RESTRICT)
_REFERENCES = (Tag.REFERENCE, Tag.RVALUE_REFERENCE)
_POINTERS = (Tag.POINTER, Tag.REFERENCE)
_STRUCTS = (Tag.STRUCT, Tag.CLASS, Tag.UNION)
_KINDS = {2: "b", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u", 16: "u"}  # By DWARF's encodings.
_BASE_CLASS = "__b_"
_AS_BASE = "__SO__"  # Before the mangled name of a base whose padding is used.
_OF_PROBES = "saferes_type_"
_VIRTUAL_TABLE = "__vptr"
_MADE_UP_NAME = re.compile(r"__[CE]\d+|.*\{unnamed type#\d+\}")
_LANES = ["x", "y", "z", "w"]
_IMAGINARY = re.compile(r"(?i)_*(m_)?i(m\w*)?_*")


class TypeFacts(NamedTuple):
    """What the record of a struct or an enum does not say."""

    alignment: int
    integer: DwarfRecord | None  # What an enum is stored as.


def declared_parameters(function: DwarfRecord) -> list[DwarfRecord]:
    return [child for child in function.children if child.tag == Tag.PARAMETER]


def resolved(record: DwarfRecord | None) -> DwarfRecord | None:
    """The type behind typedefs and qualifiers."""
    while record and record.tag in _ALIASES:
        record = record.type
    return record


class DebugTypes:
    """Converts records to C types. Each struct is converted once, so cycles stay cycles."""

    def __init__(
        self,
        facts: Mapping[DwarfRecord, TypeFacts] | None = None,
        enums: Mapping[str, Scalar] | None = None,
    ) -> None:
        """`enums` are those of translated OpenCL C, where each is a typedef of an integer."""
        self._facts = facts or {}
        self._enums = enums or {}
        self._structs: dict[DwarfRecord, Struct] = {}
        self._unfilled: list[DwarfRecord] = []

    def parameter(
        self, index: int, record: DwarfRecord, integer: DwarfRecord | None = None
    ) -> Parameter:
        """`integer` is what the parameter's enum is stored as, which its record does not say."""
        name = record.name or f"argument {index + 1}"
        held, by_address, read_only = pointee(record.type)
        ctype = self.whole(integer or held)
        spelling = _spell(record.type)
        if by_address:
            return Parameter(name, spelling, "pointer", ctype, read_only)
        if isinstance(ctype, Scalar):
            ctype = replace(ctype, typedefs=tuple(_typedefs(record.type)))
        return Parameter(name, spelling, "unknown" if isinstance(ctype, Opaque) else "value", ctype)

    def whole(self, record: DwarfRecord | None) -> CType:
        """The type, with all that it reaches."""
        ctype = self._convert(record)
        while self._unfilled:
            self._fill(self._unfilled.pop())
        return ctype

    def _convert(self, written: DwarfRecord | None) -> CType:
        record = resolved(written)
        if record is None:
            return Opaque("void")
        if record.tag in _POINTERS:
            return Pointer(self._convert(record.type))
        if record.tag == Tag.ARRAY:
            ctype = self._convert(record.type)
            for extent in reversed(record.children):
                ctype = Array(ctype, extent.count, extent.count * ctype.size)
            return ctype
        if record.tag in _STRUCTS and record.name.startswith("__nv_"):
            return Opaque(record.name, record.size)  # `small_floats_in` knows them by name.
        if record.tag in _STRUCTS:
            return _built_in(record) or self._struct(record, _typedefs(written))
        if record.tag == Tag.ENUM and record.size in (1, 2, 4, 8):
            return self._enum(record)
        if scalar := _number(record):
            return next(filter(None, map(self._enums.get, _typedefs(written))), scalar)
        return FUNCTION if record.tag == Tag.SUBROUTINE else Opaque(record.name, record.size)

    def _enum(self, record: DwarfRecord) -> Scalar:
        integer = number(f"{'i' if fits_int(record) or record.size != 4 else 'u'}{record.size}")
        if record in self._facts and not fits_int(record):
            told = self._convert(self._facts[record].integer)
            integer = told if isinstance(told, Scalar) else integer
        constants = (
            (child.name.rpartition("::")[2], child.attributes.get(Attribute.CONSTANT, 0))
            for child in record.children
        )
        return enum_type(_type_name(record), constants, integer)

    def _struct(self, record: DwarfRecord, aliases: Iterable[str]) -> Struct:
        if record not in self._structs:
            alignment = record.size & -record.size or 1  # The most that it can be.
            if record in self._facts:
                alignment = min(alignment, self._facts[record].alignment)
            self._structs[record] = Struct(
                _type_name(record), record.size, [], alignment, record.tag == Tag.UNION
            )
            self._unfilled.append(record)
        self._structs[record].aliases.update(a for a in aliases if not a.startswith(_OF_PROBES))
        return self._structs[record]

    def _fill(self, record: DwarfRecord) -> None:
        struct = self._structs[record]
        for member in _members(record):
            ctype = self._convert(member.type)
            if Attribute.BIT_SIZE in member.attributes:
                ctype = Opaque("bit-fields", ctype.size)
            name = "" if member.name.startswith(_BASE_CLASS) else member.name
            struct.members.append(Member(name, member.offset, ctype))
            struct.flaw = struct.flaw or _flaw_of(member)


def _type_name(record: DwarfRecord) -> str:
    if record.name.startswith(_AS_BASE):
        return unqualified_name("_Z" + record.name.removeprefix(_AS_BASE))
    return "" if _MADE_UP_NAME.fullmatch(record.name) else record.name


def _flaw_of(member: DwarfRecord) -> Flaw | None:
    if member.name == _VIRTUAL_TABLE:
        return Flaw("", "has virtual functions or a virtual base")
    if Attribute.BIT_SIZE in member.attributes:
        return bit_field(member.name)
    held = resolved(member.type)
    return Flaw(member.name, "is a reference") if held and held.tag in _REFERENCES else None


def pointee(record: DwarfRecord | None) -> tuple[DwarfRecord | None, bool, bool]:
    """What a parameter holds or points to, whether it points, and whether to something const."""
    record = resolved(record)
    if record is None or record.tag not in _POINTERS:
        return record, False, False
    const = False
    record = record.type
    while record and record.tag in (*_ALIASES, Tag.ARRAY):
        const |= record.tag == Tag.CONST
        record = record.type
    return record, True, const


def fits_int(enum: DwarfRecord) -> bool:
    values = [child.attributes.get(Attribute.CONSTANT, 0) for child in enum.children]
    return enum.size == 4 and all(-(2**31) <= value < 2**31 for value in values)


def missing_definitions(parameter: DwarfRecord, expression: str) -> Iterator[str]:
    """Expressions of the struct types that `parameter` reaches and that have no layout recorded.

    The compiler leaves out the definition of any struct that the program does not look into.
    """
    for record, path in reached_records(parameter.type, expression, set()):
        if record.tag in _STRUCTS and not record.size:
            yield path


def reached_records(
    start: DwarfRecord | None, expression: str, seen: set[DwarfRecord]
) -> Iterator[tuple[DwarfRecord, str]]:
    """Each struct and enum in or behind `expression`, with an expression of that type."""
    waiting = [(start, expression)]
    for record, path in waiting:
        record = resolved(record)
        if record is None or record in seen:
            continue
        seen.add(record)
        if record.tag == Tag.POINTER:
            waiting.append((record.type, f"(*{path})"))
        elif record.tag == Tag.REFERENCE:
            waiting.append((record.type, path))
        elif record.tag == Tag.ARRAY:
            waiting.append((record.type, path + "[0]" * len(record.children)))
        elif record.tag == Tag.ENUM:
            yield record, path
        elif record.tag in _STRUCTS and not _built_in(record):
            yield record, path
            for member in _members(record):
                direct = not member.name or member.name.startswith(_BASE_CLASS)
                waiting.append((member.type, path if direct else f"{path}.{member.name}"))


def _typedefs(record: DwarfRecord | None) -> Iterator[str]:
    while record and record.tag in _ALIASES:
        if record.tag == Tag.TYPEDEF:
            yield record.name
        record = record.type


def _members(record: DwarfRecord) -> list[DwarfRecord]:
    return [child for child in record.children if child.tag in (Tag.MEMBER, Tag.INHERITANCE)]


def _built_in(record: DwarfRecord) -> Scalar | None:
    """CUDA's vectors and `__half` are structs."""
    translated = record.name.startswith("saferes_")
    scalar = built_in_type(record.name.removeprefix("saferes_"), "opencl" if translated else "cuda")
    if scalar is None or record.size not in (0, scalar.size):
        return None
    return scalar if translated or _has_lanes_of(record, scalar) else None


def _has_lanes_of(record: DwarfRecord, scalar: Scalar) -> bool:
    """A user may have a struct of such a name in a namespace, which the record does not tell."""
    members = _members(record)
    if not members or record.name.startswith("__half"):
        return True
    numbers = [_number(resolved(member.type)) for member in members]
    lanes = [each is not None and each.dtype == scalar.dtype for each in numbers]
    if record.name.startswith("complex<"):  # Libraries may wrap the two parts.
        return (all(lanes) or not any(numbers)) and not _IMAGINARY.fullmatch(members[0].name)
    are_lanes = all(lanes) or scalar.dtype == "f2"  # Halves are kept as bits.
    return are_lanes and [m.name for m in members] == _LANES[: scalar.lanes]


def _number(record: DwarfRecord | None) -> Scalar | None:
    kind = record and _KINDS.get(record.attributes.get(Attribute.ENCODING, 0))
    if not (record and kind and record.size in (1, 2, 4, 8)):
        return None
    return CHAR if (record.name, kind) == ("char", "i") else number(f"{kind}{record.size}")


def _spell(record: DwarfRecord | None) -> str:
    if record is None:
        return "void"
    if record.tag in _POINTERS:
        held = _spell(record.type)
        return held + ("" if held.endswith("*") else " ") + "*&"[record.tag == Tag.REFERENCE]
    if record.tag == Tag.CONST:
        held = _spell(record.type)
        return f"{held}const" if held.endswith("*") else f"const {held}"
    if record.tag == Tag.ARRAY:
        return f"{_spell(record.type)}[]"
    return record.name or _spell(record.type)
