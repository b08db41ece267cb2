"""The record of one CUDA object, and how a scope's end frees it."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from saferes.backends.cuda.status import NO_CONTEXT, STICKY
from saferes.cuda import kinds
from saferes.cuda.contexts import UNSEEN, TrackedContext, spare_context
from saferes.cuda.kinds import ObjectKind
from saferes.cuda.native import failure
from saferes.cuda.table import LARGEST_SHARED_INT
from saferes.errors import Error, ReleasedError
from saferes.lifetime import sites
from saferes.lifetime.record import PROCESS, Account, Record, attach, call_once
from saferes.lifetime.sites import Site
from saferes.lifetime.stats import show_bytes

if TYPE_CHECKING:
    from saferes.cuda.tracker import ObjectTracker


class CudaRecord(Record):
    lost_to: str | None = None  # The call that took it away before the program freed it.
    lost_at: Site
    spelling: object = None  # The Python object that the program was given for it.
    thread: threading.Thread | None = None  # The only one that may free it, while it runs.
    buffer_id: int | None = None  # Tells memory from any other that gets its address.

    def __init__(
        self,
        tracker: ObjectTracker,
        kind: ObjectKind,
        handle: int,
        size: int,
        home: TrackedContext | None,
    ) -> None:
        self.tracker = tracker
        self.type = kind
        self.kind = kind.name
        self.number = handle  # The handle or address.
        self.size = size
        self.nbytes = 0 if kind.sized else size  # A range of addresses holds no memory.
        self.home = home
        self.table = tracker.tables[kind.space]
        self.slot = [handle]  # Empty once freeing it is no longer up to us.

    def handle(self) -> Any:
        is_shared = type(self.spelling) is int and self.spelling <= LARGEST_SHARED_INT
        return None if is_shared else self.spelling

    def detail(self) -> str:
        return f"{show_bytes(self.size)}, {self.number:#x}" if self.size else f"{self.number:#x}"

    def how_to_outlive(self, scope: Account) -> str:
        """A scope's own advice needs methods that a plain handle lacks."""
        return "To keep it, make it before that scope's `with` block."

    def released_error(self) -> Error:
        if self.lost_to is None:
            return super().released_error()
        noticed = "before " if self.lost_to == UNSEEN else ""
        return ReleasedError(
            f"{self.describe()} went with its context\n"
            f"  made at      {sites.show(self.made)}\n"
            f"  released at  {noticed}{sites.show(self.lost_at)}, by {self.lost_to}\n"
            "Use and free it before that line, or make a new one."
        )

    def retire(self) -> None:
        """From now on the handle does not stand for this record."""
        self.table.retire(self)
        if self.home is not None:
            self.home.records.pop(self, None)

    def lose(self, call: str) -> None:
        if self.slot:
            self.lost_at, self.lost_to = sites.caller(), call
            self.slot.clear()
            self.retire()

    def is_allocated(self) -> bool:
        """Whether the driver says that this is memory, and still there."""
        return self.buffer_id is not None and self.tracker.buffer_id(self.number) == self.buffer_id

    def is_replaced(self) -> bool:
        """Whether the driver says that this memory was freed behind our back."""
        if self.buffer_id is None:
            return False
        return self.tracker.buffer_id(self.number) not in (self.buffer_id, None)

    def settle(self) -> None:
        if self.slot and self.type.waits:
            self.wait(self.ended)

    def wait(self, occasion: object) -> None:
        """Nothing says which work uses it, so all must be over. Once per `occasion` is enough."""
        contexts = self.tracker.contexts
        others = [contexts.current(), *(contexts.primaries() if self.type.portable else ())]
        for context in (*others, self.home):
            if context is None or context.waited_for is occasion or not context.exists():
                continue
            if not self.tracker.captures.any_in(context):
                status = context.wait()
                context.waited_for = occasion
                if self.home is not None and context is self.home:
                    self.home.check("cuCtxSynchronize", status)

    def dispose(self) -> None:
        if not self.slot:
            return
        self.retire()
        captures = self.tracker.captures
        if self._must_be_postponed():
            postponed = _Postponed(self)
            attach(postponed, PROCESS)
            self.tracker.postponed.append(postponed)
        elif self.type is kinds.STREAM:
            if self.home is None or self.home.exists():
                captures.abandon(self.number)
            self._free()
            self.tracker.resume()
        else:
            self._free()

    def _must_be_postponed(self) -> bool:
        if self.thread is not None:
            return (
                self.thread is not threading.current_thread()
                and self.thread in threading.enumerate()
            )
        waits = self.type.waits and self.type is not kinds.CONTEXT
        return waits and self.tracker.captures.any_in(self.home)

    def _free(self) -> None:
        kind, home = self.type, self.home
        exists = home is None or home.exists()
        # The memory that showed another library's context to be alive may have gone a moment ago.
        if home is not None and exists is None and home.waited_for is self.ended:
            exists = True
        if not exists:
            if exists is False:
                self.tracker.contexts.destroyed(home, UNSEEN)
            if kind.dies_with_context and not self.is_allocated():
                self.lose(UNSEEN)
            home = None
        if self.is_replaced():
            self.slot.clear()
        # A context is not entered for its own end, which would leave the stack out of step.
        if home is None or kind.name == "context":
            status = self._call_free()
        else:
            with home.entered():
                status = self._call_free()
        if home is None and status in NO_CONTEXT:
            with spare_context(self.tracker.native):
                self.slot.append(self.number)
                status = self._call_free()
        if kind.name == "context":
            self.tracker.context_ended(kind.free, home)
        if home is not None:
            home.check(kind.free, status)
        elif status and status not in STICKY:
            raise failure(kind.free, status)

    def _call_free(self) -> Any:
        free = getattr(self.tracker.native, self.type.free)
        release = (lambda handle: free(handle, self.size)) if self.type.sized else free
        results = call_once(release, self.slot)
        return results[0][0] if results else 0


class _Postponed(Record):
    """Stands in for a record whose scope ended during a stream capture, or in another thread."""

    def __init__(self, record: CudaRecord) -> None:
        self.record = record

    def describe(self) -> str:
        return self.record.describe()

    def spare_bytes(self) -> tuple[int, int, int]:
        return self.record.nbytes, 0, 0

    def settle(self) -> None:
        if self.record.type.waits:
            self.record.wait(self)

    def dispose(self) -> None:
        self.record.dispose()
