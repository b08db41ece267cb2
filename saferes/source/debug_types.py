"""The parameters of CUDA kernels, from the compiler's debug records."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from saferes.source.dwarf import Attribute, DwarfRecord, Tag
from saferes.source.scalars import built_in_type, number, union_name
from saferes.source.signature import Parameter
from saferes.structs.ctype import Array, CType, Member, Opaque, Pointer, Scalar, Struct

_ALIASES = (Tag.TYPEDEF, Tag.CONST, Tag.VOLATILE, Tag.RESTRICT)
_POINTERS = (Tag.POINTER, Tag.REFERENCE)
_STRUCTS = (Tag.STRUCT, Tag.CLASS, Tag.UNION)
_KINDS = {2: "b", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u", 16: "u"}  # By DWARF's encodings.
_BASE_CLASS = "__b_"
_LANES = (["x"], ["x", "y"], ["x", "y", "z"], ["x", "y", "z", "w"])


def declared_parameters(function: DwarfRecord) -> list[DwarfRecord]:
    return [child for child in function.children if child.tag == Tag.PARAMETER]


def resolved(record: DwarfRecord | None) -> DwarfRecord | None:
    """The type behind typedefs and qualifiers."""
    while record and record.tag in _ALIASES:
        record = record.type
    return record


class DebugTypes:
    """Converts records to C types. Each struct is converted once, so cycles stay cycles."""

    def __init__(self) -> None:
        self._structs: dict[DwarfRecord, Struct] = {}
        self._unfilled: list[DwarfRecord] = []

    def parameter(
        self, index: int, record: DwarfRecord, integer: DwarfRecord | None = None
    ) -> Parameter:
        """`integer` is what the parameter's enum is stored as, which its record does not say."""
        name = record.name or f"argument {index + 1}"
        held, by_address, read_only = pointee(record.type)
        ctype = self._convert(integer or held)
        while self._unfilled:
            self._fill(self._unfilled.pop())
        spelling = _spell(record.type)
        if by_address:
            return Parameter(name, spelling, "pointer", ctype, read_only)
        if isinstance(ctype, Scalar):
            ctype = replace(ctype, typedefs=tuple(_typedefs(record.type)))
        return Parameter(name, spelling, "unknown" if isinstance(ctype, Opaque) else "value", ctype)

    def _convert(self, record: DwarfRecord | None) -> CType:
        record = resolved(record)
        if record is None:
            return Opaque("void")
        if record.tag in _POINTERS:
            return Pointer(self._convert(record.type))
        if record.tag == Tag.ARRAY:
            ctype = self._convert(record.type)
            for extent in reversed(record.children):
                bound = extent.attributes.get(Attribute.UPPER_BOUND, -1)
                count = extent.attributes.get(Attribute.COUNT, bound + 1)
                ctype = Array(ctype, count, count * ctype.size)
            return ctype
        if record.tag in _STRUCTS and record.name.startswith("__nv_"):
            return Opaque(record.name, record.size)  # `small_floats_in` knows them by name.
        if record.tag in _STRUCTS:
            return _built_in(record) or self._struct(record)
        kind = _KINDS.get(record.attributes.get(Attribute.ENCODING, 0))
        if record.tag == Tag.ENUM:
            kind = "i" if fits_int(record) or record.size != 4 else "u"
        if kind and record.size in (1, 2, 4, 8):
            return number(f"{kind}{record.size}")
        return Opaque(record.name or "a function", record.size)

    def _struct(self, record: DwarfRecord) -> Struct:
        if record not in self._structs:
            self._structs[record] = Struct(record.name, record.size)
            self._unfilled.append(record)
        return self._structs[record]

    def _fill(self, record: DwarfRecord) -> None:
        struct = self._structs[record]
        if record.tag == Tag.UNION:
            struct.members.append(Member("", 0, Opaque(union_name(struct.name), struct.size)))
            return
        for member in _members(record):
            ctype = self._convert(member.type)
            if Attribute.BIT_SIZE in member.attributes:
                ctype = Opaque("bit-fields", ctype.size)
            name = "" if member.name.startswith(_BASE_CLASS) else member.name
            struct.members.append(Member(name, member.offset, ctype))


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
    waiting, seen = [(parameter.type, expression)], set()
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
        elif record.tag in _STRUCTS and not record.size and not _built_in(record):
            yield path
        elif record.tag in _STRUCTS:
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
    names = [member.name for member in _members(record)]
    if scalar is None or record.size not in (0, scalar.size):
        return None
    # A user may have a struct of such a name in a namespace.
    is_cudas = not names or names in _LANES or record.name.startswith(("__half", "complex<"))
    return scalar if translated or is_cudas else None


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
