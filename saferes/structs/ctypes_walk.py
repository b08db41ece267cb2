"""Finds the pointers of a ctypes graph: in host memory to upload it, in a block to download it."""

from __future__ import annotations

import ctypes
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

from saferes.structs.block import (
    Bytes,
    Lent,
    PackedBlock,
    Rule,
    Rules,
    StrayError,
    count_by,
    lent_from,
)
from saferes.structs.ctype import (
    CHAR,
    Array,
    CType,
    Pointer,
    Scalar,
    Struct,
    contains_pointers,
    member_at,
)
from saferes.structs.host_memory import HostMemory
from saferes.structs.paths import Trail

AddressRange: TypeAlias = tuple[int, int]  # An address and a size.


class Walk(ABC):
    """Finds every pointer that the structs in `pending` reach, in host memory or in a block."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.pending: deque[tuple[CType, int, Trail]] = deque()
        self.trail: Trail | None = None  # Of the pointer being followed.
        self.spans: dict[int, AddressRange] = {}  # What each pointer leads to, by its own address.
        self.trails: dict[int, Trail] = {}  # Of each of those.
        self.texts: dict[int, int] = {}
        self._seen: set[object] = set()
        self._has_pointers = cache(contains_pointers)
        self._member_at = cache(member_at)

    @abstractmethod
    def read(self, address: int, nbytes: int) -> bytes: ...

    @abstractmethod
    def target_of(self, word: int, slot: int) -> int: ...

    @abstractmethod
    def require(self, address: int, item: CType, count: int) -> None: ...

    @abstractmethod
    def text_length(self, address: int) -> int: ...

    @abstractmethod
    def leads_to_device(self, address: int, slot: int) -> bool:
        """Whether it is memory of its own on the device, so that the pointer stays as it is."""

    def run(self) -> None:
        while self.pending:
            ctype, address, trail = self.pending.popleft()
            if not isinstance(ctype, Struct):
                self._visit(ctype, address, trail, (), None)
            elif (ctype, address) not in self._seen:
                self._seen.add((ctype, address))
                for member in ctype.members:
                    levels = self.rules.get((ctype, member.name), ())
                    step = (trail, "." + member.name)
                    self._visit(
                        member.type, address + member.offset, step, levels, (ctype, address)
                    )

    def _visit(
        self,
        ctype: CType,
        address: int,
        trail: Trail,
        levels: tuple[Rule, ...],
        owner: Any,
        row: int = 0,
    ) -> None:
        if isinstance(ctype, Pointer):
            self._follow(ctype.target, address, trail, levels, owner, row)
        elif not self._has_pointers(ctype):
            return
        elif isinstance(ctype, Array):
            for index in range(ctype.count):
                at = address + index * ctype.item.size
                self._visit(ctype.item, at, (trail, f"[{index}]"), levels, owner, index)
        else:
            self.pending.append((ctype, address, trail))

    def _follow(
        self, item: CType, slot: int, trail: Trail, levels: tuple[Rule, ...], owner: Any, row: int
    ) -> None:
        self.trail = trail
        address = self._pointer_at(slot)
        if address is not None and self.leads_to_device(address, slot):
            return
        count = count_by(levels[0], partial(self._counter, owner, row)) if levels else None
        if address is None:
            return
        if count is None and item is CHAR:
            self.texts[address] = self.text_length(address)
            count = self.texts[address] + 1
        if count is None:
            raise StrayError(_NO_LENGTH.format(name=_last_field(trail)))
        if count < 0:
            raise StrayError(f"its length is {count}")
        self.require(address, item, count)
        self.trails.setdefault(slot, trail)
        self.spans[slot] = max((address, count * item.size), self.spans.get(slot, (0, 0)))
        if levels[:1] == (1,) and isinstance(item, Struct):
            self._visit(item, address, trail, (), None)
        elif self._has_pointers(item):
            key = (item, address, count, levels[1:] and (levels[1:], owner))
            if key not in self._seen:
                self._seen.add(key)
                self._visit(
                    Array(item, count, count * item.size), address, trail, levels[1:], owner
                )

    def _counter(self, owner: tuple[Struct, int], row: int, name: str) -> int:
        member = self._member_at(owner[0], name)
        assert member is not None
        counter, address = member.type, owner[1] + member.offset
        if isinstance(counter, Pointer):
            counter, lengths = counter.target, self._pointer_at(address)
            if lengths is None:
                raise StrayError(f"its row lengths, {name!r}, are null")
            self.require(lengths, counter, row + 1)
            address = lengths + row * counter.size
        assert isinstance(counter, Scalar)
        signed = counter.dtype.kind == "i"
        return int.from_bytes(self.read(address, counter.size), sys.byteorder, signed=signed)

    def _pointer_at(self, slot: int) -> int | None:
        word = int.from_bytes(self.read(slot, 8), sys.byteorder)
        return self.target_of(word, slot) if word else None


_NO_LENGTH = (
    "the pointer has no length. Say which field counts its elements, or how many there are: "
    "lengths={{{name!r}: 'n'}} or lengths={{{name!r}: 1}}; for a pointer to pointers, a pair"
)


def _last_field(trail: Any) -> str:
    while not trail[1].startswith("."):
        trail = trail[0]
    return str(trail[1][1:])


class HostWalk(Walk):
    def __init__(
        self, rules: Rules, memory: HostMemory, buffer_at: Callable[[int], Any] | None
    ) -> None:
        super().__init__(rules)
        self.memory, self._buffer_at = memory, buffer_at and cache(buffer_at)
        self.lent: dict[int, Lent] = {}

    def leads_to_device(self, address: int, slot: int) -> bool:
        if self._buffer_at is None or self.memory.is_kept(address):
            return False
        if (buffer := self._buffer_at(address)) is not None:
            self.lent[slot] = lent_from(address, buffer, address)
        return buffer is not None

    def read(self, address: int, nbytes: int) -> bytes:
        return ctypes.string_at(address, nbytes)

    def target_of(self, word: int, slot: int) -> int:
        return word

    def require(self, address: int, item: CType, count: int) -> None:
        self.memory.require(address, count * item.size)

    def text_length(self, address: int) -> int:
        return self.memory.text_length(address)


class BlockWalk(Walk):
    def __init__(self, block: PackedBlock, rules: Rules, data: Bytes, base: int) -> None:
        super().__init__(rules)
        self.block, self.data, self.base = block, data.data, base
        self._lent = {lent.address for lent in block.lent.values()}

    def leads_to_device(self, address: int, slot: int) -> bool:
        is_lent = slot in self.block.lent or (address + self.base) % (1 << 64) in self._lent
        return is_lent and address >= self.block.nbytes

    def read(self, address: int, nbytes: int) -> bytes:
        return bytes(self.data[address : address + nbytes])

    def target_of(self, word: int, slot: int) -> int:
        return self.block.decode(word, slot, self.base)

    def require(self, address: int, item: CType, count: int) -> None:
        self.block.require_room(address, item, count)

    def text_length(self, address: int) -> int:
        for start in range(address, self.block.nbytes, 4096):
            if (found := self.read(start, 4096).find(b"\0")) >= 0:
                return start + found - address
        raise StrayError("the text leads outside the struct's block")
