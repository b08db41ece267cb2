"""The one place that holds most of a pile."""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from saferes.leaks import observing
from saferes.leaks.census import collect_garbage
from saferes.leaks.holders import objects
from saferes.leaks.holders.heap import HeapSearch
from saferes.leaks.holders.spelling import spell
from saferes.leaks.observers.native import NativeObserver
from saferes.lifetime.ledger import records_below
from saferes.lifetime.record import Record

SEARCH_SECONDS = 4.0


@dataclass(frozen=True)
class HeldBy:
    path: str
    detail: str = ""


GARBAGE = HeldBy("only a garbage cycle", "break the cycle, or call gc.collect()")
_NATIVE = HeldBy("native code", "no Python object leads to it")
_NOTHING = HeldBy("nothing in Python", "it stays until a call or its scope releases it")
_UNKNOWN = HeldBy(
    "unknown",
    "the search ran out of time, or left out a function that calls locals(), "
    "or autograd graphs while another thread was at work",
)


@dataclass
class Custody:
    held_by: HeldBy | None = None  # None if most of the pile was not found.
    held: list[Record] = field(default_factory=list)
    room: int | None = None  # How much more the holder takes, if it is bounded.
    function: CodeType | None = None  # If a local variable is the root.
    member: weakref.ref[Any] | None = None  # Something that dies with one of the pile.
    is_unsure: bool = False  # Whether the search left anything out.

    @property
    def evicts(self) -> bool:
        """Whether the holder is bounded, and what it drops needs no call to be released."""
        return self.room is not None and all(r.self_releasing or r.watch for r in self.held)


def search(
    piles: Sequence[Sequence[Record]], seconds: float = SEARCH_SECONDS, into_libraries: bool = True
) -> list[Custody]:
    # What a C library makes has no Python object to look for.
    wanted = [r for pile in piles for r in pile if not isinstance(r.owner, NativeObserver)]
    if not wanted:
        return [Custody() for _ in piles]
    with observing.holding_still():
        heap = HeapSearch(wanted, seconds)
        heap.run(into_libraries=into_libraries)
    return [_custody(heap, pile) for pile in piles]


def explain(piles: Sequence[Sequence[Record]]) -> list[Custody]:
    """`search`, with a reason for each pile that it does not find. It may collect garbage."""
    found = search(piles)
    lost = [(c, pile) for c, pile in zip(found, piles, strict=True) if c.held_by is None]
    if lost:
        collect_garbage()
        live = set(records_below())
        for custody, pile in lost:
            if 2 * len(live.intersection(pile)) < len(pile):
                custody.held_by = GARBAGE
            elif isinstance(pile[0].owner, NativeObserver):
                custody.held_by = _NATIVE
            elif custody.is_unsure:
                custody.held_by = _UNKNOWN
            else:
                custody.held_by = _NATIVE if pile[0].self_releasing else _NOTHING
    return found


class _Branches:
    """The part of the search's tree that leads to one pile. Its top is None."""

    def __init__(self, heap: HeapSearch, pile: Sequence[Record]) -> None:
        self.records = {id(heap.found[record]): record for record in pile if record in heap.found}
        self.below: dict[int, list[object]] = collections.defaultdict(list)
        joined = {id(None)}
        for record in self.records.values():
            item = heap.found[record]
            while id(item) not in joined:
                joined.add(id(item))
                self.below[id(heap.parents[id(item)])].append(item)
                item = heap.parents[id(item)]
        self.weights = collections.Counter(self.records.keys())
        for item in reversed(self.under(None)[1:]):
            self.weights[id(heap.parents[id(item)])] += self.weights[id(item)]

    def under(self, top: object) -> list[object]:
        found = [top]
        for item in found:
            found += self.below.get(id(item), ())
        return found

    def heaviest_chain(self) -> list[object]:
        chain: list[object] = [None]
        while children := self.below.get(id(chain[-1])):
            chain.append(max(children, key=lambda child: self.weights[id(child)]))
        return chain[1:]


def _custody(heap: HeapSearch, pile: Sequence[Record]) -> Custody:
    branches = _Branches(heap, pile)
    if 2 * len(branches.records) < len(pile):
        return Custody(is_unsure=heap.timed_out or heap.left_something_out)
    chain = branches.heaviest_chain()
    weights = [branches.weights[id(item)] for item in chain]
    # The last object that holds most of what its variable does. One resource has no such object.
    fan_out = max((i for i, w in enumerate(weights) if w > max(1, weights[1] / 2)), default=0)
    root = heap.roots[id(chain[0])]
    limit, length = _limit_around(chain, fan_out), objects.length_of(chain[fan_out])
    facts = [_describe(chain, fan_out, heap, limit)] if fan_out else []
    if root.function is not None:
        thread = f" in the thread {root.thread}" if root.thread else ""
        facts.append(f"local to {root.function.co_name}(){thread}")
    path = root.prefix + spell(chain, fan_out, heap.spellings)
    held = [branches.records.get(id(item)) for item in branches.under(chain[fan_out])]
    return Custody(
        HeldBy(path, ", ".join(filter(None, facts))),
        held=[record for record in held if record is not None],
        room=None if limit is None or length is None else limit - length,
        function=root.function,
        member=_weak_reference_into(chain[fan_out + 1 :]),
    )


def _limit_around(chain: Sequence[object], fan_out: int) -> int | None:
    """A queue or a cache keeps its limit beside its container."""
    length = objects.length_of(chain[fan_out])
    if not fan_out or length is None:
        return None
    owner = chain[fan_out - 1]
    if fan_out > 1 and objects.namespace_of(chain[fan_out - 2]) is owner:
        owner = chain[fan_out - 2]
    is_container = objects.length_of(owner) is not None
    limit = objects.limit_of(chain[fan_out]) or (None if is_container else objects.limit_of(owner))
    return limit if limit is not None and length <= limit else None


def _describe(chain: Sequence[object], fan_out: int, heap: HeapSearch, limit: int | None) -> str:
    container, length = chain[fan_out], objects.length_of(chain[fan_out])
    if any(heap.spellings.get(id(item)) == ".grad_fn" for item in chain[: fan_out + 1]):
        return "an autograd graph"
    if length is None or objects.namespace_of(chain[fan_out - 1]) is container:
        return ""
    name = objects.of_class(type(container), "__name__")
    is_cache = type(chain[fan_out - 1]) is objects.LRU_CACHE and type(container) is dict
    if is_cache or type(container) is objects.LRU_CACHE:
        name = "functools cache"
    article = "an" if name[:1].lower() in "aeiou" else "a"
    return f"{article} {name} of {length:,}" + (f", at most {limit:,}" if limit else "")


def _weak_reference_into(chain: Sequence[object]) -> weakref.ref[Any] | None:
    for item in reversed(chain):
        with contextlib.suppress(TypeError):
            return weakref.ref(item)
    return None
