"""What the resources of one session share."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from saferes.backends.protocol import Backend
from saferes.lifetime.record import Record
from saferes.lifetime.release import release_awaited
from saferes.native.lock import Lock
from saferes.runtime.host.elements import ElementTypes
from saferes.runtime.memory.allocator import Allocator
from saferes.runtime.ordering.scheduler import Scheduler
from saferes.structs.ctype import Target


class SessionState(Scheduler):
    session: Any  # What `resource.session` gives.

    def __init__(
        self, backend: Backend, root: Record, limit: int | None, debug: bool, exact: bool
    ) -> None:
        super().__init__(backend, root)
        self.debug = debug
        self.exact = exact
        self.has_guards = debug and not exact  # They would hide an overrun from the checkers.
        self.alignment = backend.alignment
        self.max_pattern = backend.max_pattern
        self.snapshot_limit = backend.snapshot_limit
        self.stages = backend.stages
        self.target = Target(backend.device.backend, backend.device.real_pointers)
        self.elements = ElementTypes(self.target)
        self.device_memory = Allocator(self, backend.allocate, limit, on_host=False, exact=exact)
        self.host_memory = Allocator(self, backend.allocate_pinned, None, on_host=True)
        self.trimmers: dict[Record, Callable[[], None]] = {}  # The arenas'.
        self.exports: OrderedDict[Any, None] = OrderedDict()
        self.wrapped: dict[Any, None] = {}  # The regions over other libraries' memory.
        self.joining: set[object] = set()  # What is being added to others' captures just now.
        # Steps that use the driver's objects for too long to hold the session's lock.
        self.staging = Lock()  # Held while the host copies through a staging block.
        self.compiles: dict[object, Lock] = {}
        self.copy_kernels: dict[int, Any] = {}  # See strided_copy.py.
        self.read_aside: list[object] = []  # See transfer.py.

    def busy_here(self) -> bool:
        if self.lock.held_here() or self.staging.held_here():
            return True
        return bool(self.compiles) and self._compiles_here()

    def _compiles_here(self) -> bool:
        return any(lock.held_here() for lock in list(self.compiles.values()))

    def keeps_stacks(self) -> bool:
        return self.debug

    def after_release(self) -> None:
        if self.device_memory.is_crowded() or self.host_memory.is_crowded():
            with self.lock:
                self.device_memory.thin_out()
                self.host_memory.thin_out()
        Scheduler.after_release(self)

    def trim(self) -> None:
        """Waits, and gives the driver all the memory that nothing uses."""
        self.refuse_reentry()
        release_awaited()
        with self.lock:
            self.give_up_spare_memory()
        if self.deferred_bytes:
            self.wait_for_work()

    def give_up_spare_memory(self) -> None:
        """Needs the lock."""
        for trim in list(self.trimmers.values()):
            trim()
        self.device_memory.trim()
        self.host_memory.trim()

    def exported_bytes(self) -> int:
        roots = {export.region for export in list(self.exports) if export.block is not None}
        return sum(dict(root.kept_by_export() for root in roots if root.ended is not None).values())
