"""What part of a buffer an index names."""

from __future__ import annotations

import math
import reprlib
from typing import Any

from saferes.errors import ArgumentError


def select(index: Any, shape: tuple[int, ...], owner: str) -> tuple[int, tuple[int, ...]]:
    """The offset in elements, and the shape, of a contiguous part."""
    parts = list(index) if isinstance(index, tuple) else [index]
    for axis, part in enumerate(parts):
        if part is Ellipsis:
            parts[axis : axis + 1] = [slice(None)] * (len(shape) - len(parts) + 1)
            break
    offset = 0
    kept: list[int] = []
    for axis, part in enumerate(parts):
        try:
            if axis == len(shape):
                raise IndexError(f"it has {len(shape)} axes")
            chosen = _along(shape[axis], part)
        except IndexError as error:
            raise ArgumentError(f"{owner} cannot be indexed by {_shown(index)}: {error}") from None
        items = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
        skips = len(items) > 1 and items.step != 1
        if skips or (math.prod(kept) > 1 and 0 < len(items) < shape[axis]):
            raise ArgumentError(
                f"a view must be contiguous, and {_shown(index)} of {owner} is not; "
                "slice one axis with a step of 1, or download() and index on the host"
            )
        if items:
            offset += items.start * math.prod(shape[axis + 1 :])
        if isinstance(chosen, range):
            kept.append(len(chosen))
    return offset, (*kept, *shape[len(parts) :])


def _along(length: int, part: Any) -> int | range:
    try:
        if not isinstance(part, bool):
            chosen: int | range = range(length)[part]
            return chosen
    except IndexError:
        raise IndexError(f"out of range for {length} elements") from None
    except (TypeError, ValueError):
        pass
    raise IndexError("views take whole numbers and slices; for more, download() first")


def _shown(index: Any) -> str:
    def show(part: Any) -> str:
        if not isinstance(part, slice):
            return "..." if part is Ellipsis else reprlib.repr(part)
        bounds = (part.start, part.stop, part.step)
        return ":".join("" if n is None else str(n) for n in bounds).removesuffix(":")

    return f"[{', '.join(map(show, index if isinstance(index, tuple) else [index]))}]"
