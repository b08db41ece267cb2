"""C types as laid out for one device, whether they come from Python or from a compiler."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Dialect = Literal["opencl", "cuda"]


@dataclass(frozen=True)
class Target:
    """What decides a layout: the backend's language rules, and how pointers are stored."""

    dialect: Dialect
    real_pointers: bool = True


@dataclass(frozen=True)
class Scalar:
    """A number, or a vector of `lanes` of them. `size` includes the padding of 3-lane vectors."""

    dtype: np.dtype[Any]
    lanes: int
    size: int


@dataclass(frozen=True)
class Pointer:
    target: CType
    size: int = 8


@dataclass(frozen=True)
class Array:
    item: CType
    count: int
    size: int


@dataclass(frozen=True)
class Member:
    name: str
    offset: int
    type: CType


@dataclass(eq=False)
class Struct:
    """Compared by identity, since pointers may lead back to it.

    A kernel parameter's struct has no members here: `Build.require_layout` judges it.
    """

    name: str
    size: int
    members: list[Member] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Opaque:
    """`void`, or a type known only by its name and perhaps its size (else 0)."""

    name: str
    size: int = 0


CType = Scalar | Pointer | Array | Struct | Opaque
