"""Tables of integers that hold no Python object for each."""

from __future__ import annotations

from array import array
from typing import Any


class Column:
    """A list of 64-bit integers."""

    def __init__(self) -> None:
        self._numbers = array("q")
        self.count = 0

    def append(self, number: int) -> None:
        self._numbers.append(number)
        self.count += 1

    def pop(self) -> int:
        self.count -= 1
        return self._numbers.pop()

    def get(self, index: int) -> int:
        return self._numbers[index]

    __getitem__ = get  # For the modules that are not compiled.

    def set(self, index: int, number: int) -> None:
        self._numbers[index] = number

    def view(self) -> memoryview:
        """Its bytes. It cannot grow while they are in use."""
        return memoryview(self._numbers).cast("B")


class IdentityTable:
    """Numbers pairs of objects from 1, by identity. Only it may change its two lists."""

    def __init__(self) -> None:
        self.firsts: list[Any] = [None]
        self.seconds: list[Any] = [None]
        self._numbers: dict[tuple[int, int], int] = {}

    def number(self, first: object, second: object) -> int:
        number = self._numbers.setdefault((id(first), id(second)), len(self.firsts))
        if number == len(self.firsts):
            self.firsts.append(first)
            self.seconds.append(second)
        return number
