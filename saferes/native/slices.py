"""Reading a slice."""

from __future__ import annotations


def slice_range(part: slice, length: int) -> tuple[int, int, int]:
    """Where a slice of `length` items starts, how many it takes, and its step."""
    taken = range(*part.indices(length))
    return taken.start, len(taken), taken.step
