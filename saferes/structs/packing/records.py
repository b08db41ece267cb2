"""The codec of a struct, which takes any object that has its fields."""

from __future__ import annotations

from typing import Any

import numpy as np

from saferes.native.signals import answer_signals
from saferes.native.zeroed import Zeroed
from saferes.structs import host_objects
from saferes.structs.block import FieldError, PackedBlock
from saferes.structs.ctype import Target
from saferes.structs.kinds import StructSpec
from saferes.structs.packing.claims import Measures, PointerClaim, new_claim
from saferes.structs.packing.measuring import MeasureWriter
from saferes.structs.packing.plan import Codec, Plan, Pointee
from saferes.structs.packing.reading import BlockReading

_BY_ATTRIBUTE, _BY_KEY = host_objects.BY_ATTRIBUTE, host_objects.BY_KEY
_MAX_REMEMBERED = 64
_READING, _PUTTING, _MEASURING = range(3)
_new = object.__new__


class FieldCodec(Zeroed):
    may_count: bool  # An integer beside a pointer, in a class that a source gave.
    measures: Measures | None
    writers: list[MeasureWriter] | None

    def __init__(self, name: str, position: int, offset: int, codec: Codec) -> None:
        self.name, self.position, self.offset, self.codec = name, position, offset, codec

    def claim(self, owner: int) -> PointerClaim | None:
        return None if self.measures is None else new_claim(self.measures, owner)


class StructCodec(Pointee):
    fields: list[FieldCodec]  # Those that are neither measures nor members of a union.
    overlap: Any  # An `Overlap`, for the members of unions.
    row_measures: list[int]  # The offsets of the pointers to row lengths and tags.
    slots: list[Any] | None  # Those of all its pointers, once a mirror has asked.
    counted: Any  # A `CountCheck`.

    def __init__(self, spec: StructSpec) -> None:
        self.spec, self._cls, self.is_struct = spec, spec.cls, True
        self._accesses: dict[type, int] = {}

    def enter(self, plan: Plan, value: Any) -> None:
        plan.add_struct()

    def put(self, plan: Plan, at: int, value: Any) -> int:
        plan.embed(self, at, value)
        return 0

    def access(self, value: Any) -> int:
        if type(value) is self._cls:
            return _BY_ATTRIBUTE
        access = self._accesses.get(type(value))
        if access is None:
            access = host_objects.access_for(self.spec, value)
            goes_by_type = access == _BY_ATTRIBUTE or isinstance(value, dict)
            if goes_by_type and len(self._accesses) < _MAX_REMEMBERED:
                self._accesses[type(value)] = access
        return access

    def fill(self, plan: Plan, at: int, contents: Any) -> None:
        access = self.access(contents)
        if self.is_tagged and plan.is_graph:
            plan.tagged.add((at, self))
        first_link = 0 if self.counted is None else plan.slots.count
        step = _READING
        try:  # One for all the fields: a `try` is not free in compiled code.
            for field in self.fields:
                step = _READING
                value = _field_in(contents, field, access)
                step = _PUTTING
                entry = field.codec.put(plan, at + field.offset, value)
                if field.writers is not None:
                    step = _MEASURING
                    for writer in field.writers:
                        writer.put(plan, at, value, entry)
        except Exception as error:
            if step == _READING:
                error = _as_missing(error, contents, field, access)
            if step != _MEASURING and isinstance(error, FieldError):
                error.steps.append("." + field.name)
            raise error
        if self.overlap is not None:
            self.overlap.put(plan, at, contents)
        if self.counted is not None:
            self.counted.check(plan, at, first_link)

    def get(self, reading: BlockReading, at: int, claim: PointerClaim | None) -> Any:
        made = reading.made(self)
        key = (at >> 3) + ((at & 7) << 48)  # Dense keys collide least.
        node = made.get(key)
        if node is None:
            node = made[key] = _new(self._cls)
            reading.blanks.append(node)
            reading.blanks.append(self)
            reading.blank_offsets.append(at)
        return node

    def read(
        self, reading: BlockReading, offset: int, count: int, claim: PointerClaim | None
    ) -> Any:
        return self.get(reading, offset, None)

    def _fill_in(self, reading: BlockReading, at: int, node: Any) -> None:
        for field in self.fields:
            try:
                value = field.codec.get(reading, at + field.offset, field.claim(at))
            except FieldError as error:
                error.steps.append("." + field.name)
                raise
            setattr(node, field.name, value)
        if self.overlap is not None:
            vars(node).update(self.overlap.get(reading, at))


def field_of(value: Any, field: FieldCodec, access: int) -> Any:
    try:
        return _field_in(value, field, access)
    except (AttributeError, KeyError, ValueError) as error:
        raise _as_missing(error, value, field, access) from None


def _field_in(value: Any, field: FieldCodec, access: int) -> Any:
    if access == _BY_ATTRIBUTE:
        return getattr(value, field.name)
    return value[field.name if access == _BY_KEY else field.position]


def _as_missing(error: Exception, value: Any, field: FieldCodec, access: int) -> Exception:
    """Any other error is that of the user's own code."""
    kinds = AttributeError if access == _BY_ATTRIBUTE else (KeyError, ValueError)
    if not isinstance(error, kinds):
        return error
    return host_objects.missing(value, field.name, error, field.may_count)


def fill_blanks(reading: BlockReading) -> None:
    while reading.blanks:
        answer_signals()
        struct = reading.blanks.pop()
        reading.at_work = reading.blanks.pop()
        struct._fill_in(reading, reading.blank_offsets.pop(), reading.at_work)


def value_of(codec: Codec, data: bytes) -> Any:
    """For a codec without pointers."""
    array = np.frombuffer(bytearray(data), np.uint8)
    reading = BlockReading(PackedBlock(Target("cuda"), len(data)), array, 0)
    value = codec.get(reading, 0, None)
    fill_blanks(reading)
    return value
