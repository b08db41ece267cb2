"""The records of typed memory: their base, views, and what is borrowed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from saferes.backends.images import ImageFormat
from saferes.backends.protocol import Module, Watched
from saferes.backends.steps import NOWHERE, Memory, Span
from saferes.errors import ArgumentError
from saferes.lifetime import sites
from saferes.lifetime.record import Record, hand_children_up
from saferes.runtime.host.elements import ElementType
from saferes.runtime.host.strides import Strides, bounds, dense_strides
from saferes.runtime.memory.allocator import Allocator, Block
from saferes.runtime.memory.image_boxes import box_in
from saferes.runtime.memory.shortage import make_room
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.holding import HeldArray
from saferes.runtime.ordering.progress import Progress
from saferes.runtime.ordering.usage import Ordered


class Region(Ordered):
    """A typed range of memory. Without a subclass it owns none."""

    kind: str
    state: SessionState
    element: ElementType
    shape: tuple[int, ...]
    span_bytes: int  # `nbytes` is what it is charged, which for a view is nothing.
    strides: Strides | None  # Only a view has any.
    _byte_strides: Strides | None
    image: ImageFormat | None  # Of the whole. Addresses are then as if that lay at 0 in C order.
    memory: Memory
    address: int  # Of its first element.
    read_only: bool
    label: str | None  # In place of the shape, for structs.
    first: Region | None  # Of a mirror that has moved: leak checks take the two for one.
    depth: int  # How many views lie between it and its root.
    home: Progress | None  # The stream of its frame, which its own copies and fills default to.

    # These count only on a root.
    block: Block | None
    guarded: object
    export_count: int

    def set_up(
        self, state: SessionState, kind: str, element: ElementType, shape: tuple[int, ...]
    ) -> None:
        self.tree = self.state = state
        self.kind = kind
        self.element = element
        self.shape = shape
        self.span_bytes = element.bytes_in(shape)
        self.memory = NOWHERE

    def place(self, memory: Memory, address: int) -> None:
        self.memory, self.address = memory, address

    def byte_strides(self) -> Strides:
        if self._byte_strides is None:
            self._byte_strides = self.strides or dense_strides(self.shape, self.element.itemsize)
        return self._byte_strides

    def is_strided(self) -> bool:
        """Whether it has no `span`, so that no one call of a driver can copy it."""
        return self.strides is not None and self.image is None

    def span(self) -> Span:
        if self.image is not None and self.span_bytes:
            return box_in(self.memory, self.address, self.shape, self.byte_strides())
        if self.strides is not None:
            raise self.not_contiguous("this")
        return Span(self.memory, self.address, self.span_bytes)

    def extent(self) -> Span:
        """From its lowest byte to its highest."""
        if self.strides is None:
            return Span(self.memory, self.address, self.span_bytes)
        low, high = bounds(self.shape, self.strides, self.element.itemsize)
        return Span(self.memory, self.address + low, high - low)

    def not_contiguous(self, what: str) -> ArgumentError:
        return ArgumentError(
            f"{self.describe()} is not contiguous, and {what} needs one that is; copy() gives that"
        )

    def detail(self) -> str:
        return self.label or self.element.show(self.shape)

    def require_match(
        self, role: Record | str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        """Copies need equal dtypes and sizes. A flat side fits any shape of that size."""
        own = self.element.dtype
        if dtype is not own and dtype != own and dtype.newbyteorder("=") != own:
            raise ArgumentError(
                f"{_show(role)} has dtype {dtype}, and {self.describe()} has {own}; copies do not "
                "convert, so use astype() on the host (a tensor has to()), or a kernel"
            )
        if shape != self.shape and not _hold_the_same(shape, self.shape):
            raise ArgumentError(
                f"{_show(role)} has shape {shape}, and {self.describe()} has {self.shape}; "
                "slice or reshape one so that the sizes match"
            )

    def hand_on_usage(self) -> None:
        """Whatever uses this memory next must follow the work that used this. Needs the lock."""

    def watched(self, exported_in: tuple[str, ...], counts_earlier: bool) -> Watched:
        span, library = self.span(), getattr(self, "library", None)
        origin = self.state.libraries.origin_of(span)
        return Watched(self._describe_fully, span, origin, library, exported_in, counts_earlier)

    def _describe_fully(self) -> str:
        return f"{self.describe()}, made at {sites.show(self.made)},"

    def keeper(self) -> object:
        """What keeps its memory, if that is someone else's."""
        return None

    def kept_by_export(self) -> tuple[object, int]:
        """What an export keeps from other uses once this is released, and its size."""
        return self, self.span_bytes

    def after_exports(self) -> None:
        """The last has ended. Needs the lock."""
        self.peer = None


def _show(role: Record | str) -> str:
    return role if isinstance(role, str) else role.describe()


def _hold_the_same(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    given, own = [n for n in first if n != 1], [n for n in second if n != 1]
    return math.prod(given) == math.prod(own) and (len(given) < 2 or len(own) < 2 or given == own)


class View(Region):
    def bequeath(self) -> None:
        hand_children_up(self)


def new_view(
    base: Region,
    offset: int,
    element: ElementType,
    shape: tuple[int, ...],
    strides: Strides | None = None,
) -> View:
    view = View.__new__(View)
    view.set_up(base.state, "view", element, shape)
    view.whole = base.root()
    view.depth = base.depth + 1
    view.read_only = base.read_only
    view.home = base.home
    view.image, view.strides = base.image, strides
    if view.span_bytes:
        view.place(base.memory, base.address + offset)
    return view


class Borrowed(Region):
    """Holds its producer until the work that uses it has ended."""

    producer: object
    library: object
    goes_with_handle: bool  # Then that holds the producer, as `_producer`.

    def keeper(self) -> object:
        return getattr(self.handle(), "_producer", None) if self.goes_with_handle else self.producer

    def after_exports(self) -> None:
        if self.home is not None and self.ended is None:
            self.peer = self.home.queue

    def dispose(self) -> None:
        state = self.state
        with state.lock:
            state.wrapped.pop(self, None)
            if self.memory is not NOWHERE and state.streams and not self.goes_with_handle:
                held = HeldArray(self.producer, self.memory, self.address, self.span_bytes)
                state.held.add(held, [] if self.usage is None else self.usage.uses())
            self.memory, self.peer = NOWHERE, None
        self.producer = None
        if self.goes_with_handle and (handle := self.handle()) is not None:
            handle._producer = None


class Globals(Region):
    """Stands for all of a program's when streams are ordered, and for its code in a capture."""

    module: Module | None
    structs: dict[str | None, Any] | None  # By symbol: one with pointers, and its reach.
    reach: list[Region] | None  # What they point to.
    _is_released: bool

    def let_go(self) -> None:
        """The program was released. Needs the lock."""
        self._is_released, self.structs, self.reach = True, None, None
        if not self.export_count:
            self.after_exports()

    def after_exports(self) -> None:
        self.peer = None
        if self._is_released and self.module is not None:
            self.state.defer(self.module.close)
            self.module = None


def take_block(
    state: SessionState,
    allocator: Allocator,
    nbytes: int,
    exact: bool,
    stream: Progress | None,
    image: ImageFormat | None = None,
) -> Block:
    """Waits, if that may make room. `stream` will use it first, if that is known."""
    size = nbytes if exact or image is not None else allocator.block_size(nbytes)
    state.lock.enter()
    try:
        state.require_open()
        block = allocator.take(size, stream, image)
    finally:
        state.lock.leave()
    return make_room(state, allocator, nbytes, image) if block is None else block
