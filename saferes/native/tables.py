"""Tables of integers that hold no Python object for each."""

from __future__ import annotations

from array import array


class Column:
    """A list of 64-bit integers."""

    def __init__(self) -> None:
        self._numbers = array("q")
        self.count = 0

    def append(self, number: int) -> None:
        self._numbers.append(number)
        self.count += 1

    def get(self, index: int) -> int:
        return self._numbers[index]

    def set(self, index: int, number: int) -> None:
        self._numbers[index] = number

    def to_bytes(self) -> bytes:
        return self._numbers.tobytes()


class IdentityTable:
    """Numbers pairs of objects from 1, by identity. The caller keeps the objects alive."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, int], int] = {}

    def number(self, first: object, second: object) -> int:
        return self._numbers.setdefault((id(first), id(second)), len(self._numbers) + 1)
