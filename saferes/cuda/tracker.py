"""What the driver and runtime modules know together about the program's objects."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from saferes.backends.cuda.status import INVALID_VALUE
from saferes.cuda import kinds
from saferes.cuda.captures import Captures
from saferes.cuda.contexts import Contexts, TrackedContext
from saferes.cuda.kinds import ObjectKind
from saferes.cuda.native import Native
from saferes.cuda.record import CudaRecord
from saferes.cuda.table import HandleTable, lock
from saferes.errors import ReleasedError
from saferes.lifetime import authors, sites
from saferes.lifetime.current import current_account
from saferes.lifetime.record import PROCESS, Record, attach, dropped
from saferes.lifetime.release import release, release_dropped

NO_BUFFER = -1


class ObjectTracker:
    def __init__(self, native: Native) -> None:
        self.native = native
        self.tables: defaultdict[str, HandleTable] = defaultdict(HandleTable)
        self.contexts = Contexts(native)
        self.captures = Captures(native)
        self.postponed: list[Record] = []

    def address(self, pointer: Any) -> int:
        """The address that the bindings make of a `void *` argument. Their versions differ."""
        if type(pointer) is int:
            return pointer
        if type(pointer) is self.native.CUdeviceptr:
            return int(pointer)
        holder = self.native.CUDA_MEMCPY2D()
        holder.srcHost = pointer
        return int(holder.srcHost)

    def buffer_id(self, address: int) -> int | None:
        """The id of the allocation at `address`, `NO_BUFFER`, or None if the driver cannot say."""
        attribute = self.native.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
        status, value = self.native.cuPointerGetAttribute(attribute, address)
        if status:
            return NO_BUFFER if status == INVALID_VALUE else None
        return int(value)

    def track(
        self, kind: ObjectKind, handle: int, size: int, home: TrackedContext | None, *, owned: bool
    ) -> CudaRecord:
        """Count a new object, under the innermost scope if `owned`."""
        record = CudaRecord(self, kind, handle, size, home)
        if kind.space == kinds.MEMORY and (found := self.buffer_id(handle)) != NO_BUFFER:
            record.buffer_id = found
        if not owned:  # What a library makes for itself, it may keep until the exit.
            record.self_releasing = not authors.is_users(sites.caller()[0].co_filename)
        self.enter(record)
        while True:
            try:
                attach(record, current_account() if owned else PROCESS)
            except ReleasedError:  # Another thread has just ended the scope.
                continue
            return record

    def enter(self, record: CudaRecord) -> None:
        if record.home is not None and record.type.dies_with_context:
            record.home.records[record] = None
        for displaced in record.table.add(record):
            self.disown(displaced)

    def disown(self, record: CudaRecord) -> None:
        """Stop counting what someone else has freed or taken over."""
        record.slot.clear()
        record.retire()
        release(record)

    def claim(self, table: HandleTable, handle: int) -> CudaRecord | None:
        """Take the live record of `handle` for the program to free.

        This comes before the driver's call, after which another thread may be given the handle.
        """
        with lock:
            holders = table.live.get(handle)
            if holders and holders[0].type.local and (here := self.contexts.current()):
                holders = [record for record in holders if record.home is here]
            if not holders:
                return None
            record = holders[0] if len(holders) == 1 else _nearest(holders)
            record.slot.clear()
            record.retire()
            return record

    def restore(self, record: CudaRecord) -> None:
        """Undo a claim: the driver refused the free."""
        if record.ended is None:
            record.slot.append(record.number)
            self.enter(record)

    def context_ended(self, call: str, context: TrackedContext | None) -> None:
        """Note what went with `call`, which destroyed, released or reset a context."""
        if call == kinds.CONTEXT.free:
            self.contexts.destroyed(context, call)
        else:
            self.contexts.sweep(call, context)
        self.resume()

    def resume(self) -> None:
        """Try again the releases that had to be put off."""
        if self.postponed:
            waiting, self.postponed = self.postponed, []
            dropped.extend(waiting)
            release_dropped()


def _nearest(holders: list[CudaRecord]) -> CudaRecord:
    """Of many references to one object, the caller's own, so that other threads keep theirs."""
    scope = current_account()
    newest_first = holders[::-1]
    around = (r for r in newest_first if r.owner is not None and r.owner.outlives(scope))
    return next((r for r in newest_first if r.owner is scope), None) or next(around, holders[-1])


TRACKER = ObjectTracker(Native())
