"""Pointers that lead out of the block, to memory that is on the device already."""

from __future__ import annotations

from itertools import chain
from typing import Any

from saferes.errors import ArgumentError
from saferes.structs import cures, kinds, sizing, values
from saferes.structs.block import Lent, StrayError, lent_from
from saferes.structs.ctype import Dialect, alignment_of
from saferes.structs.ctypes_layout import VOID
from saferes.structs.dtypes import dtype_of
from saferes.structs.layout import ctype_of, same_layout
from saferes.structs.packing.plan import Plan, Pointee
from saferes.structs.packing.reading import BlockReading
from saferes.structs.small_floats import python_name


class Lender(Pointee):
    """Takes a Buffer of `array`, or a DeviceStruct of `struct`. With neither, it takes any."""

    def __init__(
        self, array: kinds.OnDevice | None, struct: kinds.StructSpec | None, dialect: Dialect
    ) -> None:
        self.array, self.struct, self.dialect = array, struct, dialect
        held = array.item if array else kinds.Embedded(struct) if struct else None
        self.item = ctype_of(held, dialect) if held else VOID
        self.size = self.item.size

    def enter(self, plan: Plan, value: Any) -> None:
        memory = value
        if isinstance(value, kinds.UploadedStruct) and (self.struct or not self.array):
            layout = value._contents[0]
            if self.struct and not same_layout(layout, self.item):
                raise values.BadValueError(
                    f"expected a DeviceStruct of {self.struct.name}, got one of {layout.name}, "
                    "which has another layout."
                )
        elif self.struct and not self.array:
            name = self.struct.name
            raise values.expected(f"a gpu.DeviceStruct of {name}, such as upload() gives", value)
        else:
            memory = _wrapped(plan, value)
            if isinstance(memory, kinds.DeviceArray) and not memory.contiguous:
                raise values.BadValueError("the view is not contiguous. Give view.copy().")
            if self.array:
                _require_buffer(self.array.item, memory, self.dialect)
        plan.add_lent(lent_from(value, memory, memory._address), _bytes_in(memory) // self.size)

    def claims(self, reading: BlockReading, slot: int, is_inside: bool) -> bool:
        return not is_inside and self._find(reading, slot) is not None

    def lent_at(self, reading: BlockReading, slot: int) -> Lent:
        found = self._find(reading, slot)
        assert found is not None
        return found[0]

    def value_at(self, reading: BlockReading, slot: int, length: int | None) -> Any:
        found = self._find(reading, slot)
        assert found is not None
        lent, start, count = found
        stop = count if length is None else start + length
        if (start, stop) == (0, count):
            return lent.given
        if not start <= stop <= count:
            raise StrayError("its length leads outside the struct's Buffers")
        whole = lent.memory
        if isinstance(whole, kinds.UploadedStruct):
            listed: Any = whole
            if self.item is VOID or whole._contents[1] is None:
                return whole if not start else _astray()
            return listed[start:stop] if self.array or length else listed[start]
        if self.item is VOID:
            return whole.reshape(-1).view("u1")[start:stop]
        return whole.reshape((count, *dtype_of(self.item).shape))[start:stop]

    def _find(self, reading: BlockReading, slot: int) -> tuple[Lent, int, int] | None:
        """What it leads into, with the index there and the number of elements."""
        given, word = reading.block.lent, reading.cells.integer(slot, 8, False)
        own = [given[slot]] if slot in given else []
        # An empty Buffer may have no address.
        for lent in chain(own, given.values() if word else ()):
            start, misfit = divmod(word - lent.address, self.size)
            count, spare = divmod(_bytes_in(lent.memory), self.size)
            if (start == 0 or 0 < start < count) and not (misfit or spare) and self._fits(lent):
                return lent, start, count
        return None

    def _fits(self, lent: Lent) -> bool:
        if self.item is VOID:
            return True
        if isinstance(lent.memory, kinds.UploadedStruct):
            return same_layout(lent.memory._contents[0], self.item)
        return self.array is not None and lent.memory.dtype == dtype_of(self.item).base


def _wrapped(plan: Plan, value: Any) -> Any:
    is_ours = isinstance(value, kinds.DeviceArray | kinds.UploadedStruct)
    if is_ours or plan.wrap is None or not sizing.is_on_device(value):
        return value
    try:
        return plan.wrap(value)
    except ArgumentError as error:
        raise values.BadValueError(f"{error}.".replace("wrap() cannot", "it cannot")) from None


def _bytes_in(memory: Any) -> int:
    if isinstance(memory, kinds.UploadedStruct):
        return sizing.count_of(kinds.Anything(), memory)
    return int(memory.size * memory.dtype.itemsize)


def _astray() -> None:
    raise StrayError("the pointer leads into the middle of a DeviceStruct")


def _require_buffer(item: kinds.Element, value: object, dialect: Dialect) -> None:
    """It is used where it lies, so nothing about it can be converted."""
    ctype = ctype_of(item, dialect)
    element = dtype_of(ctype)
    name = item.dtype if isinstance(item, kinds.Number) else item.spec.name
    if not isinstance(value, kinds.DeviceArray):
        raise values.expected(f"a gpu.Buffer of {name}, such as upload() gives", value)
    if value.dtype != element.base:
        spelling, cure = name, ""
        if isinstance(item, kinds.Number):
            spelling = python_name(item.dtype.name)
            cure = cures.instead_of_converting(value.dtype, item.dtype.name)
        advice = f"; {cure}" if cure else f". Make it with upload(array, {spelling})"
        raise values.BadValueError(
            f"expected a Buffer of {name}, got one of {value.dtype}{advice}."
        )
    if element.shape and value.shape[-1:] != element.shape:
        width = element.shape[0]
        raise values.BadValueError(
            f"expected a Buffer of the shape (n, {width}), got {value.shape}; "
            f"{cures.for_rows(value.shape, width, item.lanes)}."
        )
    if value._address % (alignment := alignment_of(ctype, dialect)):
        raise values.BadValueError(
            f"the view does not start at a multiple of {alignment} bytes, as its elements must. "
            "Slice it at whole elements, or copy_from() it into a new Buffer."
        )
