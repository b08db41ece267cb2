"""Numbers at byte offsets: written into growing memory, and read from an array. Little-endian."""

from __future__ import annotations

import struct
from typing import Any

_REALS = {struct.calcsize(code): struct.Struct("<" + code) for code in "efd"}


def row_length(value: Any, dtype: Any) -> int:
    """The length of an `ndarray` that has one axis, no gaps and that very dtype; else -1."""
    is_row = value.dtype is dtype and value.ndim == 1 and value.flags.c_contiguous
    return len(value) if is_row else -1


class Scratch:
    """Zeros until written. What is written must lie in what was reserved."""

    def __init__(self) -> None:
        self._data = bytearray()
        self.size = 0

    def expect(self, size: int) -> None:
        """It is going to be about that large."""

    def extend(self, size: int) -> None:
        self._data += bytes(size - self.size)
        self.size = size

    def set_integer(self, at: int, size: int, number: int) -> None:
        self._data[at : at + size] = number.to_bytes(size, "little", signed=number < 0)

    set_small = set_integer  # For a number that compiled code has in a C integer.

    def set_real(self, at: int, size: int, number: float) -> None:
        """Raises `OverflowError`."""
        _REALS[size].pack_into(self._data, at, number)

    def set_bytes(self, at: int, data: bytes) -> None:
        self._data[at : at + len(data)] = data

    def set_array(self, at: int, nbytes: int, array: Any) -> None:
        """`array` is an `ndarray` with one axis and no gaps."""
        if array.nbytes != nbytes:
            raise ValueError("an array changed its size while it was being copied")
        self._data[at : at + nbytes] = array.tobytes()

    def bytes_from(self, at: int, nbytes: int) -> bytes:
        return bytes(self._data[at : at + nbytes])

    def finish(self) -> bytearray:
        """All of it, which is then no longer this object's."""
        data, self._data, self.size = self._data, bytearray(), 0
        return data


class Cells:
    """Reads an array of bytes. Outside it, that is an `IndexError`."""

    def __init__(self, data: Any) -> None:
        self._data = memoryview(data)

    def _part(self, at: int, size: int) -> memoryview:
        if not 0 <= at <= len(self._data) - size:
            raise IndexError(at)
        return self._data[at : at + size]

    def integer(self, at: int, size: int, is_signed: bool) -> int:
        return int.from_bytes(self._part(at, size), "little", signed=is_signed)

    def word(self, at: int) -> int:
        return self.integer(at, 8, True)

    def real(self, at: int, size: int) -> float:
        number: float = _REALS[size].unpack(self._part(at, size))[0]
        return number
