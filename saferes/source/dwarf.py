"""Reads the debug records in PTX, which is how NVRTC tells names, types and offsets."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from saferes.source.mangling import unqualified_name


class Tag(IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    ENUM = 0x04
    PARAMETER = 0x05
    MEMBER = 0x0D
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCT = 0x13
    SUBROUTINE = 0x15
    TYPEDEF = 0x16
    UNION = 0x17
    INHERITANCE = 0x1C
    CONST = 0x26
    FUNCTION = 0x2E
    VOLATILE = 0x35
    RESTRICT = 0x37
    RVALUE_REFERENCE = 0x42


class Attribute(IntEnum):
    NAME = 0x03
    BYTE_SIZE = 0x0B
    BIT_SIZE = 0x0D
    CONSTANT = 0x1C
    UPPER_BOUND = 0x2F
    COUNT = 0x37
    MEMBER_LOCATION = 0x38
    ENCODING = 0x3E
    TYPE = 0x49
    LINKAGE_NAME = 0x6E
    OLD_LINKAGE_NAME = 0x2007


@dataclass(eq=False)
class DwarfRecord:
    tag: int
    attributes: dict[int, Any] = field(default_factory=dict, repr=False)
    children: list[DwarfRecord] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        """Without namespaces. NVRTC 12 records the names of types mangled."""
        name = str(self.attributes.get(Attribute.NAME, ""))
        if name.startswith("_Z") and self.tag != Tag.FUNCTION:
            return unqualified_name(name)
        return name

    @property
    def type(self) -> DwarfRecord | None:
        found: DwarfRecord | None = self.attributes.get(Attribute.TYPE)
        return found

    @property
    def size(self) -> int:
        return int(self.attributes.get(Attribute.BYTE_SIZE, 0))

    @property
    def count(self) -> int:
        """Of one extent of an array."""
        bound = self.attributes.get(Attribute.UPPER_BOUND, -1)
        return int(self.attributes.get(Attribute.COUNT, bound + 1))

    @property
    def offset(self) -> int:
        location = self.attributes.get(Attribute.MEMBER_LOCATION, 0)
        return (
            _DwarfReader(location[1:]).varying() if isinstance(location, bytes) else int(location)
        )


# The sizes of the forms in which a value is stored.
_NUMBERS = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x17: 4, 0x19: 0}
_REFERENCES = {0x10: 8, 0x11: 1, 0x12: 2, 0x13: 4, 0x14: 8}
_BLOCKS = {0x0A: 1, 0x03: 2, 0x04: 4}
_STRING, _BLOCK, _SIGNED, _EXPRESSION = 0x08, 0x09, 0x0D, 0x18
_DATA = re.compile(r"\.b(8|16|32|64)\s+([^\n/]+)")


def functions(ptx: str) -> dict[str, DwarfRecord]:
    """The record of each function, by its symbol."""
    found = {}
    for record in _records(_section(ptx, "debug_info"), _section(ptx, "debug_abbrev")):
        names = record.attributes
        symbol = names.get(Attribute.OLD_LINKAGE_NAME) or names.get(Attribute.LINKAGE_NAME)
        if record.tag == Tag.FUNCTION and (symbol or record.name):
            found[symbol or record.name] = record
    return found


class _DwarfReader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def take(self, count: int) -> bytes:
        self.at += count
        return self.data[self.at - count : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def varying(self, signed: bool = False) -> int:
        """A LEB128 number."""
        value = shift = 0
        while True:
            byte = self.number(1)
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def value(self, form: int) -> Any:
        if form in _NUMBERS:
            return self.number(_NUMBERS[form])
        if form in _REFERENCES:
            return self.number(_REFERENCES[form])
        if form in _BLOCKS:
            return self.take(self.number(_BLOCKS[form]))
        if form in (_BLOCK, _EXPRESSION):
            return self.take(self.varying())
        if form == _STRING:
            return self.take(self.data.index(0, self.at) + 1 - self.at)[:-1].decode(
                errors="replace"
            )
        return self.varying(signed=form == _SIGNED)


def _section(ptx: str, name: str) -> bytes:
    """Its bytes, with zero for each label."""
    match = re.search(rf"\.section\s+\.{name}\s*\{{([^}}]*)", ptx)
    data = bytearray()
    for bits, listed in _DATA.findall(match[1]) if match else ():
        size = int(bits) // 8
        for word in listed.split(","):
            value = int(word, 0) if word.strip(" -")[:1].isdigit() else 0
            data += (value % 256**size).to_bytes(size, "little")
    return bytes(data)


def _shapes(data: bytes) -> dict[int, tuple[int, bool, list[tuple[int, int]]]]:
    """For each code: the tag, whether children follow, and the attributes with their forms."""
    reader, shapes = _DwarfReader(data), {}
    while code := reader.varying():
        tag, has_children = reader.varying(), bool(reader.number(1))
        stored = list(iter(lambda: (reader.varying(), reader.varying()), (0, 0)))
        shapes[code] = (tag, has_children, stored)
    return shapes


def _records(info: bytes, abbreviations: bytes) -> list[DwarfRecord]:
    shapes, reader = _shapes(abbreviations), _DwarfReader(info)
    end = min(len(info), reader.number(4) + 4)
    reader.take(7)  # The version, where the abbreviations are, and the size of an address.
    by_offset: dict[int, DwarfRecord] = {}
    references: list[tuple[DwarfRecord, int]] = []
    parents = [DwarfRecord(0)]
    while (offset := reader.at) < end and parents:
        if not (code := reader.varying()):
            parents.pop()
            continue
        tag, has_children, stored = shapes[code]
        record = by_offset[offset] = DwarfRecord(tag)
        for attribute, form in stored:
            record.attributes[attribute] = reader.value(form)
            if form in _REFERENCES:
                references.append((record, attribute))
        parents[-1].children.append(record)
        if has_children:
            parents.append(record)
    for record, attribute in references:
        record.attributes[attribute] = by_offset.get(record.attributes[attribute])
    return list(by_offset.values())
