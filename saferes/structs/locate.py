"""Follows a path such as `finer.cells` or `rows[3]` through a block, reading little of it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from saferes.errors import ArgumentError, DeviceError
from saferes.structs.block import (
    Bytes,
    PackedBlock,
    Rule,
    Rules,
    StrayError,
    count_by,
    fields_in,
)
from saferes.structs.ctype import (
    Array,
    CType,
    Pointer,
    Scalar,
    Struct,
    contains_pointers,
    member_at,
    shape_of,
    without_arrays,
)
from saferes.structs.ctypes_layout import VOID
from saferes.structs.dtypes import dtype_of
from saferes.structs.layout import array_of_shape
from saferes.structs.paths import root_name

ByteReader: TypeAlias = Callable[[int, int], Bytes]
Location: TypeAlias = tuple[int, tuple[int, ...], np.dtype[Any]]

_STEP = re.compile(r"(?:^|\.)([^\W\d]\w*)|\[ *(-?[0-9]{1,20}) *\]")


def locate(
    path: str,
    roots: tuple[Struct, int | None, int],  # Their layout, count and offset.
    block: PackedBlock,
    rules: Rules,
    read: ByteReader,
    base: int,
) -> Location:
    if not isinstance(path, str) or _STEP.sub("", path):
        raise ArgumentError(f"{path!r} is not a path. Write one like 'finer.cells' or 'rows[3]'.")
    root, count, offset = roots
    start = root if count is None else array_of_shape(root, (count,))
    cursor = _Cursor(start, block, rules, read, base, root_name(root.name))
    cursor.offset = offset
    try:
        for name, index in _STEP.findall(path):
            if name:
                cursor.enter_field(name)
            else:
                cursor.enter_item(int(index))
        return cursor.finish()
    except StrayError as error:
        raise DeviceError(f"{cursor.path}: {error}. A kernel has overwritten it.") from None


class _Cursor:
    def __init__(
        self, ctype: CType, block: PackedBlock, rules: Rules, read: ByteReader, base: int, path: str
    ) -> None:
        self.ctype, self.offset, self.path = ctype, 0, path
        self.block, self.rules, self.read, self.base = block, rules, read, base
        self.owner: tuple[Struct, int]  # Of the last field entered, with its offset.
        self.lengths: set[int] = set()  # The offsets of the length fields that were passed.
        self.levels: tuple[Rule, ...] = ()  # The rules of its pointers that are still ahead.
        self.row = 0

    def enter_field(self, name: str) -> None:
        self._reach_one_struct()
        struct = self.ctype
        if not isinstance(struct, Struct):
            advice = "" if isinstance(struct, Scalar) else " Choose an item first, as in [0]."
            raise self._refusal(f"is not a struct, so it has no field {name!r}.{advice}")
        names = [each.name for each in struct.members]
        if name not in names:
            raise self._refusal(f"has no field {name!r}. It has {', '.join(names)}.")
        self.owner = (struct, self.offset)
        self.path += "." + name
        for other in names:
            for rule in self.rules.get((struct, other), ()):
                self.lengths.update(self._sibling(each)[1] for each in fields_in(rule))
        self.ctype, self.offset = self._sibling(name)
        is_length = self.offset in self.lengths and not isinstance(self.ctype, Struct)
        if is_length or self.rules.get((struct, name)) == ():
            raise self._refusal("is a length, which must keep to its array. Use download().")
        self.levels = self.rules.get((struct, name), ())

    def enter_item(self, index: int) -> None:
        if isinstance(self.ctype, Pointer):
            self._follow()
        if not isinstance(self.ctype, Array):
            raise self._refusal("is not an array, so it takes no index.")
        if not -self.ctype.count <= index < self.ctype.count:
            raise self._refusal(f"has {self.ctype.count} items, so there is no [{index}].")
        self.path += f"[{index}]"
        self.row = index % self.ctype.count
        self.ctype = self.ctype.item
        self.offset += self.row * self.ctype.size

    def finish(self) -> Location:
        if isinstance(self.ctype, Pointer) and contains_pointers(self.ctype.target):
            raise self._not_plain_data()
        self._reach_one_struct()
        if isinstance(self.ctype, Pointer):
            self._follow()
        if contains_pointers(self.ctype):
            raise self._not_plain_data()
        if any(0 <= each - self.offset < self.ctype.size for each in self.lengths):
            raise self._refusal("holds a length, which must keep to its array. Use download().")
        # Apart, since a subarray dtype cannot pass 2 GiB.
        shape, ctype = shape_of(self.ctype), without_arrays(self.ctype)
        item = dtype_of(ctype)
        if not shape and isinstance(ctype, Scalar) and ctype.lanes == 3:
            return self.offset, (3,), item.base
        return self.offset, (*shape, *item.shape), item.base

    def _reach_one_struct(self) -> None:
        if not isinstance(self.ctype, Pointer):
            return
        form = self._form()
        is_one = self.levels[:1] == (1,) and isinstance(self.ctype.target, Struct)
        if form.is_struct if form else is_one:
            self._follow()
            assert isinstance(self.ctype, Array)
            self.ctype = self.ctype.item

    def _form(self) -> Any:
        """What the `void *` here was given, if that is known."""
        assert isinstance(self.ctype, Pointer)
        offset = self._target(self.offset) if self.ctype.target == VOID else None
        return None if offset is None else self.block.form_at(self.offset, offset)

    def _follow(self) -> None:
        """Move from a pointer to the array that it leads to."""
        assert isinstance(self.ctype, Pointer)
        item, rule = self.ctype.target, self.levels[0] if self.levels else None
        offset = self._target(self.offset)
        if self.offset in self.block.lent and (offset is None or offset >= self.block.nbytes):
            raise self._refusal("points to a Buffer of its own. Use that Buffer.")
        if offset is None:
            raise self._refusal("is None.")
        length = count_by(rule, self._counter)
        if form := self._form():
            item, length = form.item, 1 if form.is_struct else length and length // form.size
        count = self.block.measurer(item)(offset, length)
        self.ctype = array_of_shape(item, self.block.shape_at(offset, count))
        self.offset, self.levels = offset, self.levels[1:]

    def _sibling(self, name: str) -> tuple[CType, int]:
        struct, offset = self.owner
        member = member_at(struct, name)
        assert member is not None
        return member.type, offset + member.offset

    def _counter(self, name: str) -> int:
        ctype, offset = self._sibling(name)
        if isinstance(ctype, Pointer):
            lengths, ctype = self._target(offset), ctype.target
            if lengths is None:
                raise StrayError(f"its row lengths, {name!r}, are null")
            self.block.require_room(lengths, ctype, self.row + 1)
            offset = lengths + self.row * ctype.size
        return int(self.read(offset, ctype.size).view(dtype_of(ctype))[0])

    def _target(self, slot: int) -> int | None:
        word = int(self.read(slot, 8).view(np.uint64)[0])
        return self.block.decode(word, slot, self.base) if word else None

    def _not_plain_data(self) -> ArgumentError:
        return self._refusal(
            "holds pointers. Name one array or scalar in it, with .field or [index]."
        )

    def _refusal(self, message: str) -> ArgumentError:
        return ArgumentError(f"{self.path} {message}")
