"""What each scope has made that pyopencl cannot release: counted until its last reference goes.

When a scope ends, whatever of this is still in use passes to the scope around it.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, TypeVar

import pyopencl
import pytools

from saferes.backends.forking import before_using_a_driver
from saferes.cl._core import holds
from saferes.cl._core.events import EventLog, LoggedEvent, sweep_after_collection
from saferes.errors import ArgumentError
from saferes.lifetime import sites
from saferes.lifetime.current import current_account
from saferes.lifetime.record import PROCESS, Account, Record, attach
from saferes.lifetime.release import release_dropped

T = TypeVar("T")

PYOPENCL_FOLDER = os.path.join(os.path.dirname(pyopencl.__file__), "")
PYTOOLS_FOLDER = os.path.join(os.path.dirname(pytools.__file__), "")
_LIBRARY = (sites.PACKAGE_FOLDER, PYOPENCL_FOLDER, PYTOOLS_FOLDER)
sites.skip(PYOPENCL_FOLDER)
sites.skip(PYTOOLS_FOLDER)

# The driver's handle that the object of each record will release.
handles: dict[Record, int] = {}


class CountedRecord(Record):
    self_releasing = True

    def __init__(self, kind: str, nbytes: int = 0) -> None:
        self.kind = kind
        self.nbytes = nbytes

    def outlive_scope(self) -> None:
        """Its scope has ended, but something still refers to the object."""

    def dispose(self) -> None:
        handles.pop(self, None)


class Sentinel:
    """Lives in an object's `__dict__`, and takes the weak reference that the object refuses."""

    __slots__ = ("__weakref__", "record")
    record: Record


class ScopeLedger(Record):
    """The oldest thing that the drop-in puts in a scope, and so the last to end."""

    children: dict[Record, None]
    closed = False

    def __init__(self, scope: Account) -> None:
        self.scope = scope
        self.children = {}
        self.log = EventLog()
        # Kept, since work may wait for one that the program has dropped.
        self.user_events: dict[pyopencl.UserEvent, sites.Site] = {}
        self.completed: list[sites.Site] = []

    def spare_bytes(self) -> tuple[int, int, int]:
        return sum(hold.nbytes for hold in list(holds.holds.values()) if hold.ledger is self), 0, 0

    def expect(self, event: pyopencl.UserEvent, made: sites.Site) -> None:
        """Complete `event` when the scope ends, unless the program has by then."""
        self.user_events[event] = made
        # The scope's newer children end before this ledger, and may wait for what it holds up.
        self.scope.before_end = self.complete_user_events

    def complete_user_events(self) -> None:
        for event, made in self.user_events.copy().items():
            if holds.is_running(event):
                event.set_status(pyopencl.command_execution_status.COMPLETE)
                self.completed.append(made)
        self.user_events.clear()

    def settle(self) -> None:
        try:
            self.complete_user_events()
            release_dropped()
            if _open_scope_around(self.scope) is PROCESS:
                # The end of one hold can drop the last array over other memory.
                while holds.drain(lambda hold: hold.ledger is self):
                    release_dropped()
        finally:
            self.closed = True
            self._hand_over()
        while self.completed:
            message = f"a user event was still unset when its {self.scope.kind} ended; completed it"
            warnings.warn_explicit(message, RuntimeWarning, *sites.locate(self.completed.pop()))

    def _hand_over(self) -> None:
        survivors = [record for record in list(self.children) if isinstance(record, CountedRecord)]
        pending = [hold for hold in list(holds.holds.values()) if hold.ledger is self]
        if not (self.log.members() or survivors or pending):
            return
        heir = open_ledger(self.scope)
        self.log.hand_over(heir.log)
        for hold in pending:
            hold.ledger = heir
        for record in survivors:
            with self.tree.lock:
                if record.owner is not self or record.ended is not None:
                    continue
                del self.children[record]
                heir.children[record] = None
                record.owner, record.account, record.tree = heir, heir.scope, heir.tree
            record.outlive_scope()

    def dispose(self) -> None:
        by_scope.pop(self.scope, None)
        self.scope.before_end = None


by_scope: dict[Account, ScopeLedger] = {}


def _open_scope_around(scope: Account | None) -> Account:
    while scope is not None and scope.ended is not None:
        scope = scope.account
    return scope or PROCESS


def open_ledger(scope: Account | None) -> ScopeLedger:
    """The ledger of `scope`, or of the nearest scope around it that has not ended."""
    scope = _open_scope_around(scope)
    ledger = by_scope.get(scope)
    if ledger is None:
        with scope.tree.lock:
            ledger = by_scope.get(scope)
            if ledger is None:
                ledger = ScopeLedger(scope)
                attach(ledger, scope)
                attach(ledger.log, ledger)
                by_scope[scope] = ledger
    return ledger


def catch_up() -> None:
    """Give back what has been dropped or has finished, before more is made."""
    release_dropped()
    holds.reap(patience=4)


def tidy() -> None:
    """After a wait: let go of the finished copies and of this scope's dropped events."""
    release_dropped()
    holds.reap()
    if (ledger := by_scope.get(current_account())) is not None and ledger.log.is_short():
        ledger.log.sweep()


def count(value: Any, record: Record, handle: int | None = None) -> None:
    """Count `value` in the current scope, for as long as it lives."""
    ledger = open_ledger(current_account())
    release_dropped()
    sentinel = Sentinel()
    sentinel.record = record
    record.release_when_dropped(sentinel)
    attach(record, ledger)
    value._sr_sentinel = sentinel
    if handle is not None:
        handles[record] = handle


def from_handle(from_int_ptr: Callable[[int, bool], T], handle: int, retain: bool) -> T:
    """pyopencl's `from_int_ptr`, unless two objects would then release one reference."""
    before_using_a_driver()
    catch_up()
    if not retain and handle in handles.values():
        for record, owned in handles.copy().items():
            if owned == handle and record.handle() is not None:
                raise ArgumentError(
                    f"from_int_ptr(retain=False) would release this handle twice: it belongs to "
                    f"{record.describe()}, made at {sites.show(record.made)}. Pass retain=True."
                )
    return from_int_ptr(handle, retain)


def count_event(event: Any, frame: FrameType) -> ScopeLedger:
    """Count `event`, which the call in `frame` asked for. Every launch comes through here."""
    scope = current_account()
    ledger = by_scope.get(scope) or open_ledger(scope)
    log, code = ledger.log, frame.f_code
    entry: LoggedEvent
    if code is log.user_code and not sites.stacks_wanted():
        entry = event, code, frame.f_lasti, ()
    else:
        whole = sites.stacks_wanted() or ledger.tree.keeps_stacks()
        entry = event, *sites.caller(), sites.callers() if whole else ()
        if entry[1] is code and not whole:
            log.user_code = code
    log.add(entry)
    return ledger


def called_by_cache() -> bool:
    """Whether pyopencl is making this for one of its memoized functions."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (code := frame.f_code).co_filename.startswith(_LIBRARY):
        if "memoize" in code.co_qualname:
            return True
        frame = frame.f_back
    return False


_after_collection = partial(sweep_after_collection, by_scope)
gc.callbacks.append(_after_collection)
atexit.register(gc.callbacks.remove, _after_collection)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=by_scope.clear)
