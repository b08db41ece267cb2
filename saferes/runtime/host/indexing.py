"""What part of a buffer an index names."""

from __future__ import annotations

import operator
import reprlib
from typing import Any

from saferes.errors import ArgumentError
from saferes.lifetime.record import Record
from saferes.native.slices import slice_range
from saferes.runtime.host.strides import Strides

_WHOLE = slice(None)


def select(
    index: Any, shape: tuple[int, ...], strides: Strides, owner: Record
) -> tuple[int, tuple[int, ...], Strides]:
    """The offset, the shape and the strides that NumPy's basic indexing gives."""
    parts = tuple(index) if isinstance(index, tuple) else (index,)
    offset = axis = 0
    lengths, steps = [], []
    for part in _for_every_axis(parts, len(shape), owner, index):
        if part is None:
            lengths.append(1)
            steps.append(0)
            continue
        length, stride = shape[axis], strides[axis]
        try:
            if type(part) is slice:
                start, count, step = slice_range(part, length)
                lengths.append(count)
                steps.append(stride * step if count > 1 else stride)
            else:
                start, count = _position(part, length), 1
        except IndexError:
            raise refusal(owner, index, f"out of range for {length} elements") from None
        except (TypeError, ValueError):
            advice = "views take whole numbers and slices; for more, download() first"
            raise refusal(owner, index, advice) from None
        offset += start * stride if count else 0
        axis += 1
    return offset, tuple(lengths), tuple(steps)


def _for_every_axis(parts: tuple[Any, ...], axes: int, owner: Record, index: Any) -> Any:
    """With whole slices for the first `...`, or else at the end."""
    gap = after = len(parts)
    missing = axes
    for at in range(len(parts)):
        if parts[at] is Ellipsis and gap == after:
            gap, after = at, at + 1
        elif parts[at] is not None:
            missing -= 1
    if missing < 0:
        raise refusal(owner, index, f"it has {axes} axes")
    return (
        parts if gap == after and not missing else parts[:gap] + (_WHOLE,) * missing + parts[after:]
    )


def _position(part: Any, length: int) -> int:
    if type(part) is bool:
        raise TypeError
    position = operator.index(part)
    if not -length <= position < length:
        raise IndexError
    return position + length if position < 0 else position


def refusal(owner: Record, index: Any, reason: str) -> ArgumentError:
    return ArgumentError(f"{owner.describe()} cannot be indexed by {_shown(index)}: {reason}")


def _shown(index: Any) -> str:
    def show(part: Any) -> str:
        if not isinstance(part, slice):
            return "..." if part is Ellipsis else reprlib.repr(part)
        bounds = (part.start, part.stop, part.step)
        return ":".join("" if n is None else str(n) for n in bounds).removesuffix(":")

    return f"[{', '.join(map(show, index if isinstance(index, tuple) else [index]))}]"
