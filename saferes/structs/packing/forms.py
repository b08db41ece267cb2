"""Which of the forms that a pointer takes a host value has, and which one a block holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saferes.structs import host_objects, kinds, sizing, values
from saferes.structs.block import PackedBlock, StrayError
from saferes.structs.packing.lending import Lender
from saferes.structs.packing.plan import Pointee

_TEXT = (str, bytes)


class Forms:
    """One C type, which the host gives in the forms `hosted`, or as memory on the device."""

    is_tagged = counts_bytes = False

    def __init__(
        self, optional: bool, hosted: list[tuple[Any, Pointee]], lender: Lender | None
    ) -> None:
        self.optional, self.hosted, self.lender = optional, hosted, lender
        self.pointees = [pointee for _, pointee in hosted]
        self.usual = self.pointees[0] if hosted else None
        self.has_choice = len(hosted) > 1
        self.is_only_lent = not hosted

    def choose(self, value: Any) -> tuple[Pointee, bool]:
        """Also whether that holds for every value of its type."""
        if self.lender is not None and (not self.hosted or sizing.is_on_device(value)):
            is_ours = isinstance(value, kinds.DeviceArray | kinds.UploadedStruct)
            return self.lender, is_ours or not self.hosted
        fitting = [pointee for kind, pointee in self.hosted if _suits(kind, value)]
        varies = sizing.may_be_on_device(value) or (self.has_choice and hasattr(value, "dtype"))
        return (fitting or self.pointees)[0], not varies

    def leads_to(self, struct: Pointee) -> bool:
        return self.counts_bytes or struct in self.pointees

    def require_tag(self, tag: int, least: int) -> None:
        """Only a tagged pointer has one."""

    def found(self, block: PackedBlock, slot: int, offset: int, tag: int) -> Pointee:
        given = block.form_at(slot, offset)
        return given if given in self.pointees else self.pointees[0]


def _suits(kind: kinds.Form, value: object) -> bool:
    if isinstance(kind, kinds.Text):
        return isinstance(value, kind.form)
    if isinstance(kind, kinds.StructLink):
        return host_objects.is_record(value)
    if isinstance(value, _TEXT) or host_objects.is_record(value):
        return False
    is_array = isinstance(value, np.ndarray) and value.dtype != object
    if isinstance(kind, kinds.Items):
        return not (is_array and getattr(value, "ndim", 0) == 1)
    assert isinstance(kind, kinds.Numbers)
    return is_array != kind.as_list


class TaggedForms(Forms):
    is_tagged = True

    def __init__(self, kind: kinds.Tagged, structs: Sequence[Pointee]) -> None:
        super().__init__(kind.optional, [(kind, struct) for struct in structs], None)
        self.specs, self.has_choice = kind.specs, True
        self.usual = None  # So that a path can be followed through it.

    def choose(self, value: Any) -> tuple[Pointee, bool]:
        position = host_objects.position_among(self.specs, value)
        return self.pointees[position], type(value).__name__ == self.specs[position].name

    def require_tag(self, tag: int, least: int) -> None:
        if not least <= tag < len(self.specs):
            named = ", ".join(f"{index} for {spec.name}" for index, spec in enumerate(self.specs))
            raise StrayError(f"its tag is {tag}, where {named} are known")

    def found(self, block: PackedBlock, slot: int, offset: int, tag: int) -> Pointee:
        self.require_tag(tag, 0)
        if not block.holds(offset, self.pointees[tag]):
            raise StrayError(f"its tag says {self.specs[tag].name}, and it leads to none")
        return self.pointees[tag]


class AnyForms(Forms):
    """A `void *`, whose values must tell their own types."""

    counts_bytes = True

    def __init__(self, lender: Lender, pointee_of: Callable[[kinds.Form], Pointee]) -> None:
        super().__init__(True, [], lender)
        self.has_choice, self.is_only_lent, self.pointee_of = True, False, pointee_of

    def choose(self, value: Any) -> tuple[Pointee, bool]:
        if sizing.is_on_device(value):
            assert self.lender is not None
            return self.lender, False
        kind = _form_of(value)
        return self.pointee_of(kind), isinstance(kind, kinds.StructLink | kinds.Text)

    def found(self, block: PackedBlock, slot: int, offset: int, tag: int) -> Pointee:
        given: Pointee | None = block.form_at(slot, offset)
        if given is None:
            raise StrayError(
                "the pointer has no type, and leads to nothing that a void * was given"
            )
        return given


def _form_of(value: Any) -> kinds.Form:
    if spec := kinds.spec_of(type(value)):
        return kinds.StructLink(spec)
    if isinstance(value, _TEXT):
        return kinds.Text(str if isinstance(value, str) else bytes)
    if isinstance(value, list | tuple) and value and (spec := kinds.spec_of(type(value[0]))):
        return kinds.Items(kinds.Embedded(spec))
    dtype = sizing.dtype_in(value)
    if dtype is None or dtype.hasobject or not dtype.itemsize:
        raise values.expected("an instance of a struct class, an array, text or a Buffer", value)
    return kinds.Numbers(kinds.Number(dtype))
