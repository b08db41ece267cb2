"""Copies and fills on the device, as steps."""

from __future__ import annotations

from saferes.backends.protocol import Copy, Fill, Span, Step


def fill_steps(target: Span, element: bytes, max_pattern: int) -> list[Step]:
    """Drivers fill with short, aligned patterns only. Other elements are spread by doubling."""
    if not target.nbytes:
        return []
    offsets = target.address | len(element) | max_pattern
    word = offsets & -offsets
    if element == element[:1] * len(element):
        return [Fill(target, element[:word])]
    words = [element[start : start + word] for start in range(0, len(element), word)]
    if len(set(words)) == 1:
        return [Fill(target, words[0])]
    steps: list[Step] = [Fill(target.part(0, len(element)), bytes(word))]
    steps += [Fill(target.part(i * word, word), w) for i, w in enumerate(words) if any(w)]
    filled = len(element)
    while filled < target.nbytes:
        nbytes = min(filled, target.nbytes - filled)
        steps.append(Copy(target.part(filled, nbytes), target.part(0, nbytes)))
        filled += nbytes
    return steps


def overlap(first: Span, second: Span) -> bool:
    # Wrapping can give one range two `Memory` objects, but never two addresses.
    comparable = first.memory is second.memory or (first.memory.address and second.memory.address)
    return bool(comparable) and abs(first.address - second.address) < first.nbytes
