"""The members of a struct that share their bytes."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from saferes.structs import host_objects, kinds, unions
from saferes.structs.block import FieldError
from saferes.structs.packing.plan import Plan, bytes_of
from saferes.structs.packing.reading import BlockReading
from saferes.structs.packing.records import FieldCodec, StructCodec, field_of, value_of
from saferes.structs.values import BadValueError


class Overlap:
    """`members` has each with its size."""

    def __init__(self, struct: StructCodec, members: dict[str, tuple[FieldCodec, int]]) -> None:
        self.struct, self.members = struct, members
        runs: dict[int, list[str]] = {}  # Members with no other field between them.
        for name, (field, _) in members.items():
            before = sum(other.offset < field.offset for other in struct.fields)
            runs.setdefault(before, []).append(name)
        self._runs = list(runs.values())

    def put(self, plan: Plan, at: int, value: Any) -> None:
        held = vars(value) if kinds.spec_of(type(value)) else {}
        names, read = self.given(value), held.get(unions.READ, b"")
        data = bytearray(read or self.struct.size)
        # A member that was downloaded may have been changed in place, which nothing records.
        for name in [each for each in self.members if read and each in held and each not in names]:
            field, size = self.members[name]
            if not isinstance(self.struct.spec.fields[name].kind, kinds.Number):
                was = bytes_of(field.codec, size, value_of(field.codec, read[field.offset :]))
                for index, byte in enumerate(self._bytes(name, value)):
                    if byte != was[index]:
                        data[field.offset + index] = byte
        for name in names:
            field, size = self.members[name]
            data[field.offset : field.offset + size] = self._bytes(name, value)
        for field, size in self.members.values():
            plan.scratch.set_bytes(at + field.offset, bytes(data[field.offset :][:size]))

    def given(self, value: Any) -> list[str]:
        if (own := kinds.spec_of(type(value))) and own.overlapping:
            return list(vars(value).get(unions.ASSIGNED, ()))
        access = self.struct.access(value)
        names = [
            name
            for name, (field, _) in self.members.items()
            if host_objects.has_field(value, name) and field_of(value, field, access) is not None
        ]
        if clash := unions.clashing(self.struct.spec, names):
            raise BadValueError(
                f"give one of {', '.join(clash)}, which share bytes, or make it None."
            )
        for run in self._runs:
            if not any(host_objects.has_field(value, name) for name in run):
                raise BadValueError(f"this {type(value).__name__} has none of {', '.join(run)}.")
        return names

    def _bytes(self, name: str, value: Any) -> bytes:
        field, size = self.members[name]
        try:
            return bytes_of(field.codec, size, field_of(value, field, self.struct.access(value)))
        except FieldError as error:
            error.steps.append("." + name)
            raise

    def get(self, reading: BlockReading, at: int) -> dict[str, Any]:
        """The attributes of a download. A member that the bytes are no value of is left out."""
        data = reading.data[at : at + self.struct.size].tobytes()
        found: dict[str, Any] = {unions.READ: data}
        for name, (field, size) in self.members.items():
            with suppress(FieldError):
                found[name] = value_of(field.codec, data[field.offset : field.offset + size])
        return found
