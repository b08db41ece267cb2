"""Fills, as steps."""

from __future__ import annotations

from saferes.backends.steps import Copy, Fill, Span, Step


def fill_steps(target: Span, element: bytes, max_pattern: int) -> list[Step]:
    """Drivers fill with short, aligned patterns only. Other elements are spread by doubling."""
    if not target.nbytes:
        return []
    word = max_pattern
    # A driver may take the offset from the memory's start, which a wrapped pointer can misalign.
    while (target.address | target.memory.address | len(element)) & (word - 1):
        word //= 2
    if len(element) == word or element == element[:word] * (len(element) // word):
        return [Fill(target, element[:word])]
    steps: list[Step] = [Fill(target.part(0, len(element)), bytes(word))]
    for start in range(0, len(element), word):
        if any(piece := element[start : start + word]):
            steps.append(Fill(target.part(start, word), piece))
    filled = len(element)
    while filled < target.nbytes:
        nbytes = min(filled, target.nbytes - filled)
        steps.append(Copy(target.part(filled, nbytes), target.part(0, nbytes)))
        filled += nbytes
    return steps
