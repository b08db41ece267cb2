"""What buffers, images, maps and shared memory have in common: one owner and one release."""

from __future__ import annotations

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self, TypeVar

import pyopencl

from saferes.cl._core import fences, holds, ledgers
from saferes.cl._core.cpython import Anchor
from saferes.cl._core.standin import refused_class
from saferes.errors import ArgumentError
from saferes.lifetime import sites
from saferes.lifetime.current import current_account
from saferes.lifetime.owner import Owner
from saferes.lifetime.record import FORKED, Account, Record, attach, dropped, reparent
from saferes.lifetime.resource import Resource

T = TypeVar("T")
C = TypeVar("C", bound=type)

# Makes setting a kernel's arguments and queueing it one step, which no release can come into.
# pyopencl holds the GIL for both anyway.
LAUNCH_LOCK: Any = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=LAUNCH_LOCK._at_fork_reinit)

# The classes whose `_record` says whether an instance may be used.
CHECKED_TYPES: set[type] = set()

_HOW_TO_KEEP = (
    "To keep it, make it before that scope's `with` block, or move_to() an outer scope. A device "
    "array has that method on its .base_data, and a NumPy array on its .base."
)


class MemoryRecord(Record):
    """The Python object is the driver's handle, so the record may only refer to it weakly."""

    self_releasing = True
    ledger: ledgers.ScopeLedger
    label = ""
    host: object = None  # Host memory that the device uses for as long as the object lives.
    context: int | None = None
    freeing = False  # An export or a hold has taken over the object.

    def __init__(self, kind: str, nbytes: int = 0) -> None:
        self.kind = kind
        self.nbytes = nbytes
        self.pins = 0  # How many calls are using the handle now.
        self.anchor: Callable[[], Anchor | None] | None = None

    def detail(self) -> str:
        return self.label or (f"{self.nbytes:,} bytes" if self.nbytes else "")

    def how_to_outlive(self, scope: Account) -> str:
        return _HOW_TO_KEEP

    def pinned(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call `function`, and put off another thread's release until it returns."""
        # Neither step has a call in it, so neither a thread nor Ctrl-C can split or skip one.
        self.pins += 1
        try:
            if self.ended is not None:
                raise self.released_error()
            return function(*args, **kwargs)
        finally:
            self.pins -= 1
            if self.ended is not None:
                self.dispose()

    def dispose(self) -> None:
        if self.ended is not None and self.ended[1] == FORKED:
            return  # The handle is the parent's.
        claimed = None
        try:
            with LAUNCH_LOCK:
                if self.anchor is None or self.pins:
                    return
                claimed, self.anchor = self.anchor, None
            anchor = claimed()
            self.free(None if anchor is None else anchor.get())
        except (KeyboardInterrupt, SystemExit):
            if claimed is not None:
                self.anchor = claimed
            raise
        self.host = None
        fences.fenced.discard(self)
        ledgers.handles.pop(self, None)

    def free(self, value: Any) -> None:
        """Give back the handle of `value`, which is None if pyopencl's destructor has done so."""
        if self.host is not None:
            self.after_work([self.host])
        if value is not None:
            release_raw(value)

    def after_work(self, kept: object, finish: Callable[[Any], object] | None = None) -> None:
        """Keep `kept` until the work queued so far is over, then call `finish(kept)`."""
        self.hold(fences.fence(self.context), kept, finish)

    def hold(
        self, events: list[pyopencl.Event], kept: object, finish: Callable[[Any], object] | None
    ) -> None:
        ledger = ledgers.open_ledger(self.ledger.scope) if self.ledger.closed else self.ledger
        holds.add(holds.Hold(events, kept, finish, ledger, self.nbytes))
        holds.reap_if_done(kept)

    def ended_with_scope(self) -> bool:
        return self.ended is not None and isinstance(self.ended[1], Account)


def release_raw(value: Any) -> None:
    """Free the handle. From then on pyopencl's own functions raise where they would crash."""
    cls: Any = type(value)
    if "_behind" in vars(cls):
        return
    is_ours = "_stands_for" in vars(cls)  # A program's subclass keeps its identity.
    if is_ours:
        value._sr_hash = hash(value)
    try:  # noqa: SIM105 (once for each buffer)
        _compiled_base(cls).release(value)
    except pyopencl.LogicError:
        pass  # An interrupted release got this far before.
    if is_ours:
        value.__class__ = refused_class(cls)


def _compiled_base(cls: type) -> Any:
    # Not a generator: Python would discard a Ctrl-C that arrives while it closes one.
    return [base for base in cls.__mro__ if base.__module__ == "pyopencl._cl"][0]  # noqa: RUF015


class ExportedMemory(ledgers.CountedRecord):
    """Released memory that NumPy arrays still show. It is freed after the last of them."""

    def __init__(self, nbytes: int, then: Callable[[], object] | None = None) -> None:
        super().__init__("")
        self.exported = nbytes
        self.then = then

    def begin(self, view: object, scope: Account) -> None:
        self.release_when_dropped(view)
        attach(self, ledgers.open_ledger(scope))

    def spare_bytes(self) -> tuple[int, int, int]:
        return 0, 0, self.exported

    def dispose(self) -> None:
        then, self.then = self.then, None
        if then is not None:
            then()


class Released:
    """The `released` property, which gives way to a program's own attribute of that name."""

    def __get__(self, value: Any, cls: object = None) -> bool:
        return value is not None and value._record.ended is not None


class ResourceMethods(Resource):
    """The methods of every saferes resource, to be copied into a pyopencl class."""

    _record: Any
    _sr_anchor: Anchor
    name: Any = None  # Programs may set attributes of their own on pyopencl's objects.
    released = Released()

    def __init_subclass__(cls) -> None:
        """A program's `__del__` would hide ours, without which the anchor points at nothing."""
        if "_stands_for" in vars(cls) or not hasattr(cls, "_stands_for"):
            return
        ours: Any = next(base for base in cls.__mro__ if "_stands_for" in vars(base))
        if (theirs := cls.__del__) is not ours.__del__:

            def finalize(self: Any) -> None:
                try:
                    theirs(self)
                finally:
                    ours.__del__(self)

            cls.__del__ = finalize  # type: ignore[method-assign]

    def move_to(self, scope: Owner) -> Self:
        """Make `scope` the owner."""
        if not isinstance(scope, Owner):
            raise ArgumentError(f"move_to() needs a scope, not {type(scope).__name__}")
        record, target = self._record, scope._record
        ledger = ledgers.open_ledger(target)
        with record.tree.lock:
            record.require_live()
            target.require_live()
            reparent(record, target)
            record.tree, record.ledger = target.tree, ledger
        return self

    def __repr__(self) -> str:
        record = self._record
        state = "released, " if record.ended is not None else ""
        return f"<saferes.cl {record.describe()}, {state}made at {sites.show(record.made)}>"

    def __del__(self) -> None:
        if "_sr_anchor" in self.__dict__:
            self._sr_anchor.clear()


class GivenBackLate(ResourceMethods):
    """For memory that pyopencl's destructor would free or reuse under queued work."""

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        ResourceMethods.__del__(self)
        record = self.__dict__.get("_record")
        if record is not None and not record.freeing and not is_finalizing():
            # The object may live on in a hold.
            record.freeing = True
            dropped.append(record)
            record.give_back(self)


def own(value: Any, record: MemoryRecord) -> None:
    """Give `value` to the current scope."""
    scope = current_account()
    record.ledger = ledgers.by_scope.get(scope) or ledgers.open_ledger(scope)
    value._sr_anchor = anchor = Anchor(value)
    value._record = record
    record.anchor = weakref.ref(anchor)
    record.release_when_dropped(anchor)
    attach(record, scope)


def adopt(value: Any, cls: type[T], record: MemoryRecord) -> T:
    """Turn what pyopencl just made into a `cls` of the current scope."""
    value.__class__ = cls
    own(value, record)
    adopted: T = value
    return adopted


def _checked(function: Callable[..., T], doc: str | None) -> Callable[..., T]:
    def checked(self: Any, /, *args: Any, **kwargs: Any) -> T:
        record: MemoryRecord = self._record
        return record.pinned(function, self, *args, **kwargs)

    checked.__doc__ = doc
    return checked


def checks_use(cls: C) -> C:
    """Make every public member that `cls` inherits from pyopencl raise after the release."""

    # Each is looked up when it is used, so that a patch of pyopencl's class is not missed.
    def read(name: str, value: Any) -> Any:
        return getattr(super(cls, value), name)

    def call(name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        return read(name, value)(*args, **kwargs)

    for name in dir(cls):
        if name.startswith("_") or name in vars(cls):
            continue
        member = getattr(cls, name)
        if isinstance(member, property):
            setattr(cls, name, property(_checked(functools.partial(read, name), member.__doc__)))
        elif hasattr(member, "__get__"):
            setattr(cls, name, _checked(functools.partial(call, name), member.__doc__))
    CHECKED_TYPES.add(cls)
    return cls
