"""What the observers share: records for objects that saferes does not own."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from saferes.lifetime import sites
from saferes.lifetime.record import PROCESS, Account, Record
from saferes.lifetime.sites import Stack
from saferes.native.zeroed import Zeroed

# What an object keeps alive, each with its spelling in a path, if it has one.
Opener = Callable[[Any], Iterable[tuple[str, object]]]

TOKEN = "_saferes_token"
_weak_reference = weakref.ref


class ObservedRecord(Record):
    self_releasing = True
    kind: str
    cached: bool


class LifeToken(Zeroed):
    """Lives in an object's `__dict__`, and takes the weak reference that the object refuses."""


class Observer(Account):
    """Counts what one library makes. It frees nothing, and keeps none of the program's objects."""

    title = ""
    module = ""  # It is installed once this has been imported.
    needs_importer = False  # Whether it is in use only if the program's own code imports it.
    is_on: bool
    blind_spot: object  # What it has found that it cannot see, in words.

    def __init__(self) -> None:
        self.set_up("")
        self._live: dict[int, ObservedRecord] = {}
        self._dead: list[object] = []
        self._bury = self._dead.append  # No Python code runs in a finalizer.

    def install(self, module: Any) -> None:
        """Patch the library. This happens once, and stays."""

    def switch(self, on: bool) -> None:
        self.is_on = on

    def is_in_use(self, module: Any) -> bool:
        """Whether the program uses the library on a device. It must not start a driver."""
        return True

    def made_unseen(self) -> int:
        """How much the library has made without a call to `note`."""
        return 0

    def opener_for(self, cls: type) -> Opener | None:
        """For a class whose references the garbage collector cannot list."""
        return None

    def claims(self) -> list[str]:
        """Parts of the paths of the C libraries whose allocations this already counts."""
        return []

    def new_record(self, kind: str, nbytes: int, stack: Stack) -> ObservedRecord:
        record = ObservedRecord.__new__(ObservedRecord)
        record.kind, record.nbytes, record.stack = kind, nbytes, stack
        record.made = stack[-1] if stack else sites.NO_LINE
        record.owner, record.tree = self, self.tree
        return record

    def note(self, value: object, kind: str, nbytes: int) -> ObservedRecord:
        """Count `value`, which has just been made, for as long as it lives."""
        record = self.new_record(kind, nbytes, sites.callers())
        self._forget_dead()
        watch: Any = _weak_reference(value, self._bury)
        record.watch = watch
        self._live[id(watch)] = record
        self.count(kind, 1)
        PROCESS.charge(nbytes)
        return record

    def note_inside(self, namespace: dict[str, Any], kind: str, nbytes: int) -> ObservedRecord:
        """`note`, for the object with this `__dict__`."""
        token = namespace[TOKEN] = LifeToken()
        return self.note(token, kind, nbytes)

    def record_of(self, value: object) -> ObservedRecord | None:
        for watch in weakref.getweakrefs(value):
            if id(watch) in self._live:
                return self._live[id(watch)]
        return None

    def forget(self, value: object) -> None:
        """For an object that was freed by a call, and lives on."""
        self._dead.extend(weakref.getweakrefs(value))

    def _forget_dead(self) -> None:
        while self._dead:
            try:
                record = self._live.pop(id(self._dead.pop()), None)
            except IndexError:  # Another thread took the last one.
                return
            if record is not None:
                PROCESS.charge(-record.nbytes)

    def members(self) -> list[Record]:
        self._forget_dead()
        return list(self._live.values())

    def forget_parent(self) -> None:
        """In a forked child."""
        self._live.clear()
        self._dead.clear()
