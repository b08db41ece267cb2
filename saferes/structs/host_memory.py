"""Tells whether the host memory behind a ctypes pointer may be read."""

from __future__ import annotations

import ctypes
import mmap
import sys
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from saferes.native.readable import first_unreadable
from saferes.structs.block import StrayError

_CTYPES_DATA = (ctypes.Array, ctypes.Structure, ctypes.Union, ctypes._SimpleCData)


class Ranges:
    """Address ranges, with those that overlap joined; also those that touch, if `join_touching`."""

    def __init__(self, ranges: Iterable[tuple[int, int]], *, join_touching: bool = False) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []
        for start, end in sorted(ranges):
            if self.ends and start < self.ends[-1] + join_touching:
                self.ends[-1] = max(self.ends[-1], end)
            else:
                self.starts.append(start)
                self.ends.append(end)

    def room_at(self, address: int) -> int | None:
        """The bytes from `address` to the end of its range, if it is in one."""
        index = bisect_right(self.starts, address) - 1
        return self.ends[index] - address if index >= 0 and address < self.ends[index] else None


class HostMemory:
    """Exact for memory that ctypes keeps alive for `roots`. Other memory need only be mapped."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._kept = Ranges(_kept_by(roots))
        self._readable_pages: set[int] = set()

    def is_kept(self, address: int) -> bool:
        return self._kept.room_at(address) is not None

    def require(self, address: int, nbytes: int) -> None:
        room = self._kept.room_at(address)
        if room is None:
            room = self._mapped_room(address, nbytes)
        if nbytes > room:
            raise StrayError(f"its length needs {nbytes:,} bytes, but it points to {room:,}")

    def text_length(self, address: int) -> int:
        length = 0
        while True:
            self.require(address, length + 1)
            step = 4096 - (address + length) % 4096  # The rest of a page that can be read.
            found = ctypes.string_at(address + length, step).find(b"\0")
            if found >= 0:
                return length + found
            length += step

    def _mapped_room(self, address: int, nbytes: int) -> int:
        if self._mapped is not None:
            return self._mapped.room_at(address) or 0
        pages = range(address - address % mmap.PAGESIZE, address + nbytes, mmap.PAGESIZE)
        if not all(page in self._readable_pages for page in pages):
            if (end := first_unreadable(pages)) is not None:
                return max(end - address, 0)
            self._readable_pages.update(pages)
        return nbytes

    @cached_property
    def _mapped(self) -> Ranges | None:
        if sys.platform != "linux":  # Under Wine that file opens, and describes another process.
            return None
        try:
            lines = Path("/proc/self/maps").read_bytes().splitlines()
        except OSError:
            return None
        readable = (line.split()[0].split(b"-") for line in lines if line.split()[1][:1] == b"r")
        return Ranges(((int(a, 16), int(b, 16)) for a, b in readable), join_touching=True)


def _kept_by(roots: Iterable[Any]) -> Iterable[tuple[int, int]]:
    pending = list(roots)
    seen: set[int] = set()
    for kept in pending:
        if id(kept) in seen:
            continue
        seen.add(id(kept))
        if isinstance(kept, dict):
            pending += kept.values()
        elif isinstance(kept, tuple):
            pending += kept
        elif isinstance(kept, memoryview) and kept.c_contiguous:
            start = np.frombuffer(kept, np.uint8).ctypes.data
            yield start, start + kept.nbytes
            pending.append(kept.obj)
        elif isinstance(kept, _CTYPES_DATA):
            # A view made by from_address, or through a pointer, says nothing of what lies past it.
            if kept._b_needsfree_:
                yield ctypes.addressof(kept), ctypes.addressof(kept) + ctypes.sizeof(kept)
            pending += (kept._objects, kept._b_base_, getattr(kept, "__keep", None))
        elif isinstance(kept, np.ndarray) and kept.flags.owndata:  # From np.ctypeslib.as_ctypes.
            yield kept.ctypes.data, kept.ctypes.data + kept.nbytes
        elif isinstance(kept, ctypes._Pointer):
            pending += (kept._objects, kept._b_base_)
