"""What the resources of one session share."""

from __future__ import annotations

import gc
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from saferes.backends.protocol import Backend, Step
from saferes.errors import ArgumentError, OutOfMemoryError
from saferes.lifetime.ledger import records_below, summarize
from saferes.lifetime.record import Record
from saferes.lifetime.release import release_dropped
from saferes.lifetime.stats import show_bytes
from saferes.runtime import hostdata
from saferes.runtime.allocator import Allocator, Block
from saferes.runtime.lane import Lane
from saferes.runtime.timeline import Timeline
from saferes.structs.ctype import Target

if TYPE_CHECKING:
    from saferes.runtime.export import Hold
    from saferes.runtime.recording import Operation
    from saferes.runtime.session import Session

_MAX_REMEMBERED = 1024
_LARGEST_HOLDERS = 5
_VECTOR_WIDTHS = (2, 3, 4, 8, 16)
FULLY_ALIGNED = 128


class Spec:
    """A shape and a dtype. Buffers with the same `token` fit the same kernel parameters."""

    __slots__ = ("block_size", "context", "dtype", "nbytes", "shape", "step", "token")

    def __init__(
        self, context: Context, shape: tuple[int, ...], dtype: np.dtype[Any], alignment: int
    ) -> None:
        self.context = context
        self.shape = shape
        self.dtype = dtype
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.step = -(-self.nbytes // context.backend.alignment) * context.backend.alignment
        self.block_size = context.device_memory.block_size(self.nbytes)
        width = shape[-1] if shape and shape[-1] in _VECTOR_WIDTHS else 0
        self.token = context.token((dtype, width, alignment))

    def __str__(self) -> str:
        element = "struct" if self.dtype.names else str(self.dtype)
        return f"{element}[{', '.join(map(str, self.shape))}]"


class Context(Timeline):
    session: Session

    def __init__(self, backend: Backend, root: Record, limit: int | None, debug: bool) -> None:
        super().__init__(backend, root)
        self.debug = debug
        self.target = Target(backend.device.backend, backend.device.real_pointers)
        self.device_memory = Allocator(self, backend.allocate, limit, on_host=False)
        self.host_memory = Allocator(self, backend.allocate_pinned, None, on_host=True)
        self.trimmers: dict[Record, Callable[[], None]] = {}  # The arenas'.
        self.staging = threading.RLock()  # Held while the host copies through a staging block.
        self.holds: dict[Hold, None] = {}
        self.specs: dict[Any, dict[Any, Spec]] = {}  # By dtype and shape, as the user gave them.
        self._tokens: dict[Hashable, object] = {}

    def token(self, key: Hashable) -> object:
        if len(self._tokens) > _MAX_REMEMBERED:
            self._tokens.clear()
        return self._tokens.setdefault(key, object())

    def spec(self, shape: Any, dtype: Any) -> Spec:
        if type(shape) is int:
            try:
                return self.specs[dtype][shape]
            except (KeyError, TypeError):
                pass
        element, inner = hostdata.element_type(dtype, self.target)
        spec = Spec(self, hostdata.shape_of(shape) + inner, element, FULLY_ALIGNED)
        if math.prod(filter(None, spec.shape)) * element.itemsize >= 1 << 63:
            raise ArgumentError(f"the shape of {spec} is beyond any address space")
        if spec.nbytes and isinstance(shape, int | np.integer | tuple):
            if len(self.specs) > _MAX_REMEMBERED // 16:
                self.specs.clear()
            try:
                shapes = self.specs.setdefault(dtype, {})
                if len(shapes) > _MAX_REMEMBERED:
                    shapes.clear()
                shapes[shape] = spec
            except TypeError:  # A dtype may be given as a list.
                pass
        return spec

    def run(self, operation: Operation, lane: Lane, after: Sequence[tuple[Lane, int]] = ()) -> None:
        """Queue device work, or record it."""
        if (recording := self.recording()) is not None:
            recording.add(operation)
            return
        steps: Sequence[Step] = operation.steps
        action = partial(self.perform, steps, lane)
        self.submit(lane, action, operation.reads, operation.writes, after, operation.needs)

    def allocate(self, allocator: Allocator, nbytes: int, exact: bool = False) -> Block:
        """Waits, if that may make room."""
        with self.lock:
            self.require_open()
            block = allocator.take(nbytes, exact)
        largest = min(
            self.backend.max_allocation, nbytes if allocator.limit is None else allocator.limit
        )
        for collect_cycles in (False, True):
            if block is None and nbytes <= largest:
                if collect_cycles:
                    gc.collect()
                self.trim()
                with self.lock:
                    self.require_open()
                    block = allocator.take(nbytes, exact=True)
        if block is not None:
            return block
        if allocator.on_host:
            raise self.out_of_memory(nbytes, "the host cannot lock that much memory", on_host=True)
        if allocator.limit is not None and allocator.reserved + nbytes > allocator.limit:
            raise self.out_of_memory(nbytes, f"memory_limit is {show_bytes(allocator.limit)}")
        reason = f"{self.backend.device} has {show_bytes(self.backend.device.memory)}"
        if nbytes > self.backend.max_allocation:
            reason += f", and at most {show_bytes(self.backend.max_allocation)} in one piece"
        raise self.out_of_memory(nbytes, reason)

    def trim(self) -> None:
        """Waits, and gives the driver all the memory that nothing uses."""
        release_dropped()
        with self.lock:
            for trim in list(self.trimmers.values()):
                trim()
            self.device_memory.trim()
            self.host_memory.trim()
        if self.deferred_bytes:
            self.wait_for_work()

    def exported_bytes(self) -> int:
        roots = {hold.region for hold in list(self.holds) if hold.block is not None}
        return sum(root.spec.nbytes for root in roots if root.ended is not None)

    def out_of_memory(self, nbytes: int, reason: str, on_host: bool = False) -> OutOfMemoryError:
        stats = summarize([r for r in records_below(self.root) if (r.kind == "pinned") == on_host])
        lines = [
            f"no room for {show_bytes(nbytes)} ({nbytes:,} bytes): {reason}",
            f"  in use: {show_bytes(stats.bytes)}; exported: {show_bytes(self.exported_bytes())}",
        ]
        lines += [
            f"  {show_bytes(site.bytes):>10} in {site.count:,} {site.kind} made at {site.where}"
            for site in stats.sites[:_LARGEST_HOLDERS]
            if site.bytes
        ]
        if unused := sum(arena.spare_bytes()[1] for arena in list(self.trimmers)):
            lines.append(
                f"  {show_bytes(unused):>10} unused in the slabs of open frames. A buffer cannot "
                "span slabs; an arena with capacity= for a whole round needs only one."
            )
        return OutOfMemoryError("\n".join([*lines, "Release something, or ask for less."]))
