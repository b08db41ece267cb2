"""Which memory other libraries have worked on, against that which is watched."""

from __future__ import annotations

from saferes.backends.protocol import Watched

# A buffer object, or 0 for the address space; then the start and the end.
Range = tuple[int, int, int]


def overlap(first: Range, second: Range) -> bool:
    return first[0] == second[0] and first[1] < second[2] and second[1] < first[2]


class Touches:
    def __init__(self) -> None:
        self._watched: list[tuple[Watched, int]] = []
        self._touched: list[tuple[Range, object]] = []

    def watch(self, watched: Watched) -> None:
        self._watched.append((watched, 0 if watched.counts_earlier else len(self._touched)))

    def add(self, touched: Range, keeper: object = None) -> None:
        """`keeper` keeps the range from being reused meanwhile."""
        self._touched.append((touched, keeper))

    def first_found(self) -> Watched | None:
        seen = set()
        for watched, start in self._watched:
            for own in _ranges_of(watched):
                if (own, start) not in seen:
                    seen.add((own, start))
                    if any(overlap(own, touched) for touched, _ in self._touched[start:]):
                        return watched
        return None

    def clear(self) -> None:
        self._watched, self._touched = [], []


def _ranges_of(watched: Watched) -> list[Range]:
    """Shared virtual memory can have both an address and a buffer object."""
    span, origin = watched.span, watched.origin
    places = [] if origin is None else [origin]
    if origin is None or span.memory.address:
        places.append((0, span.address))
    return [(buffer, start, start + span.nbytes) for buffer, start in places]
