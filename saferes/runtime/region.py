"""The records of memory: allocations, views of them, and what is borrowed."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from saferes.backends.protocol import NOWHERE, Memory, Peer, Span
from saferes.lifetime.record import Record, attach
from saferes.lifetime.release import abandon
from saferes.runtime import guards
from saferes.runtime.allocator import Allocator, Block
from saferes.runtime.context import Context, Spec
from saferes.runtime.usage import Usage

if TYPE_CHECKING:
    from saferes.runtime.recording import Recording


class Region(Record):
    """A typed range of memory. Without a subclass it owns none."""

    kind = "buffer"
    tree: Context
    spec: Spec
    memory: Memory = NOWHERE
    address = 0
    token: object = None  # None keeps it off the launch's fast path.
    read_only = False
    label = ""  # In place of the shape, for structs.
    depth = 0

    # These count only on a root.
    block: Block | None = None
    usage: Usage | None = None
    peer: Peer | None = None
    guarded: guards.Guarded | None = None
    recording: Recording | None = None  # The graph that keeps its frame's memory.
    producer: object = None

    @property
    def root(self) -> Region:
        return self

    @property
    def span(self) -> Span:
        return Span(self.memory, self.address, self.spec.nbytes)

    def place(self, memory: Memory, address: int) -> None:
        self.memory, self.address = memory, address

    def detail(self) -> str:
        return self.label or str(self.spec)

    def expire(self) -> None:
        self.token = None

    def retire(self, block: Block) -> None:
        """Whatever uses this memory next must follow the work that used this. Needs the lock."""
        context = self.tree
        if self.guarded is not None and not block.holds and self.recording is None:
            guards.poison_freed(self)
        if context.tracking and self.usage is not None and self.usage.epoch == context.epoch:
            context.usage_of(block).absorb(self.usage)


class Allocation(Region):
    """A region with a block of its own."""

    __slots__ = (
        "account",
        "address",
        "allocator",
        "block",
        "ended",
        "made",
        "memory",
        "nbytes",
        "owner",
        "spec",
        "token",
        "tree",
        "watch",
    )
    allocator: Allocator

    def __init__(self) -> None:
        self.owner = self.account = self.ended = self.watch = self.block = self.token = None
        self.place(NOWHERE, 0)

    def dispose(self) -> None:
        with self.tree.lock:
            if (block := self.block) is not None:
                try:
                    self.retire(block)
                finally:
                    self.block = None
                    self.allocator.give_back(block)


class View(Region):
    kind = "view"

    def __init__(self, base: Region, span: Span, spec: Spec) -> None:
        self._root = base.root
        self.depth = base.depth + 1
        self.read_only = base.read_only
        self.spec = spec
        if span.nbytes:
            self.place(span.memory, span.address)

    @property
    def root(self) -> Region:
        return self._root


class Borrowed(Region):
    """Holds its producer until the queued work has ended."""

    def dispose(self) -> None:
        context = self.tree
        with context.lock:
            if self.memory is not NOWHERE:
                context.defer(partial(_give_back, context, self.memory, self.producer))
                self.memory, self.producer, self.peer = NOWHERE, None, None


def _give_back(context: Context, memory: Memory, producer: object) -> None:
    context.backend.free(memory)


def allocate(
    record: Allocation, allocator: Allocator, spec: Spec, owner: Record, name: str | None
) -> None:
    context = spec.context
    context.tidy()
    owner.require_live()
    record.spec, record.nbytes, record.allocator = spec, spec.nbytes, allocator
    margin = guards.margin(context) if context.debug and not allocator.on_host else 0
    block = None
    if spec.nbytes:
        block = context.allocate(allocator, spec.nbytes + 2 * margin)
        record.block, record.memory = block, block.memory
        record.address = block.memory.address + margin
    try:
        attach(record, owner, name)
        if margin and block is not None:
            guards.surround(record)
    except BaseException as error:
        record.tree = context
        abandon(record, error)
        record.dispose()
        raise


def enable_fast_path(record: Region, token: object) -> None:
    with record.tree.lock:
        if record.ended is None and record.root.peer is None and not record.read_only:
            record.token = token
