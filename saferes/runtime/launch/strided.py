"""`gpu.strided`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Strided:
    array: Any


def strided(array: object) -> Strided:
    """An argument for a kernel that takes strides: the address of the array's first element.

    The array need not be contiguous. Pass its strides as other arguments.
    """
    return array if isinstance(array, Strided) else Strided(array)
