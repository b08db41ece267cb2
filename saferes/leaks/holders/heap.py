"""A breadth-first search of the program's objects, from the places that a user can name."""

from __future__ import annotations

import collections
import gc
import queue
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from time import monotonic
from types import CodeType, FrameType
from typing import Any, NamedTuple

from saferes.leaks import observing
from saferes.leaks.holders import objects, threads
from saferes.leaks.observers.base import UNREAD, Opener
from saferes.lifetime import authors
from saferes.lifetime.record import Record
from saferes.lifetime.sites import PACKAGE_FOLDER

_HAS_REFERENCES = 1 << 14  # Py_TPFLAGS_HAVE_GC
_BETWEEN_LOOKS_AT_CLOCK = 2048
# How the instances of a class are followed, where it has no opener.
_NEVER, _AT_ONCE, _IF_USERS_CLASS, _IF_UNBOUNDED = "never", "at once", "class", "container"


class Root(NamedTuple):
    """A namespace that the search starts from."""

    prefix: str  # Of the names in it.
    function: CodeType | None = None  # If they are its locals.
    thread: str = ""


class HeapSearch:
    def __init__(self, records: Iterable[Record], seconds: float) -> None:
        self._deadline = monotonic() + seconds
        self._targets: dict[int, Record] = {}
        self._missing = set(records)
        self._kept: list[object] = []  # An id stands for an object only while that lives.
        for record in self._missing:
            self._targets[id(record)] = record
            if (handle := record.handle()) is not None:
                self._targets[id(handle)] = record
                self._kept.append(handle)
        self._rules: dict[int, str | Opener] = {}
        self._bounded: list[object] = []
        self._library_classes: list[object] = []
        self._users_modules: set[str] = set()

        self.parents: dict[int, object] = {}
        self.roots: dict[int, Root] = {}
        self.spellings: dict[int, str] = {}  # Of the steps that an opener has named.
        self.found: dict[Record, object] = {}
        self.timed_out = False
        self.left_something_out = False

    def run(self, *, into_libraries: bool) -> None:
        """What lasts comes first, so that a parameter is not named in place of its source."""
        users: list[object] = []
        libraries: list[object] = []
        for name, module in list(sys.modules.items()):
            namespace = authors.globals_of(module)
            if id(namespace) not in self.parents:
                is_main = namespace is authors.globals_of(sys.modules.get("__main__"))
                is_users = is_main or authors.is_users(authors.file_of(module))
                self._add_root(namespace, Root("" if is_main else f"{name}."))
                if is_users:
                    users.append(namespace)
                    self._users_modules.add("__main__" if is_main else name)
                elif not name.startswith("saferes"):
                    libraries.append(namespace)
        frames = _frames()
        own = [entry for entry in frames if authors.is_users(entry[0].f_code.co_filename)]
        users += [f.f_globals for f, _ in own if self._add_root(f.f_globals, Root(""))]
        self._spread(users)
        self._spread_from_frames(own)
        self._spread(self._bounded, forced=True)
        self._spread_from_frames([entry for entry in frames if entry not in own])
        if into_libraries:
            self._spread(libraries)
        while self._bounded or (into_libraries and self._library_classes):
            self._spread(self._library_classes if into_libraries else [], forced=True)
            self._spread(self._bounded, forced=True)

    def _add_root(self, namespace: dict[str, Any], root: Root) -> bool:
        is_new = id(namespace) not in self.parents
        if is_new:
            self.parents[id(namespace)], self.roots[id(namespace)] = None, root
            self._kept.append(namespace)
        return is_new

    def _spread_from_frames(self, frames: list[tuple[FrameType, str]]) -> None:
        for frame, thread in frames:
            if self._missing and not self.timed_out:
                if (namespace := objects.locals_of(frame)) is None:
                    self.left_something_out |= authors.is_users(frame.f_code.co_filename)
                    continue
                self._add_root(namespace, Root("", frame.f_code, thread))
                self._spread([namespace])

    def _spread(self, start: list[object], forced: bool = False) -> None:
        """Empties `start`. What was put off before is `forced` now."""
        pending, opened_anyway = start[:], len(start) if forced else 0
        start.clear()
        self._kept.append(pending)
        parents, targets, rules = self.parents, self._targets, self._rules
        for index, item in enumerate(pending):
            if not index % _BETWEEN_LOOKS_AT_CLOCK and monotonic() > self._deadline:
                self.timed_out = True
            if self.timed_out or not self._missing:
                return
            rule = rules.get(id(type(item))) or self._rule_for(type(item))
            if rule is _AT_ONCE or index < opened_anyway:
                children = gc.get_referents(item)
            else:
                children = self._children_of(item, rule)
            for child in children:
                key = id(child)
                if key in parents:
                    continue
                if key in targets and targets[key] in self._missing:
                    self._missing.remove(targets[key])
                    self.found[targets[key]] = child
                elif rules.get(id(type(child))) is _NEVER:
                    continue
                parents[key] = item
                pending.append(child)

    def _children_of(self, item: Any, rule: str | Opener) -> list[object]:
        if rule is _NEVER:
            return []
        if rule is _IF_USERS_CLASS and objects.module_of(item) not in self._users_modules:
            self._library_classes.append(item)
            return []
        if rule is _IF_UNBOUNDED and objects.limit_of(item):
            self._bounded.append(item)
            return []
        children = gc.get_referents(item)
        for spelling, child in () if isinstance(rule, str) else rule(item):
            if child is UNREAD:
                self.left_something_out = True
            elif id(child) not in self.parents:
                self.spellings[id(child)] = spelling
                self._kept.append(child)
                children.append(child)
        return children

    def _rule_for(self, cls: type) -> str | Opener:
        rule: str | Opener = _AT_ONCE
        numpy = sys.modules.get("numpy")
        if issubclass(cls, Record) or objects.module_of(cls).startswith("saferes.leaks"):
            rule = _NEVER  # Every record can be reached through these.
        elif opener := observing.opener_for(cls):
            rule = opener
        elif issubclass(cls, getattr(numpy, "ndarray", ())):
            rule = _open_array
        elif not objects.of_class(cls, "__flags__") & _HAS_REFERENCES:
            rule = _NEVER
        elif issubclass(cls, type):
            rule = _IF_USERS_CLASS
        elif issubclass(cls, (collections.deque, queue.Queue, objects.LRU_CACHE)):
            rule = _IF_UNBOUNDED
        self._kept.append(cls)
        self._rules[id(cls)] = rule
        return rule


def _open_array(array: Any) -> Iterator[tuple[str, object]]:
    """NumPy tells the garbage collector of neither an array's base nor its objects."""
    fields = vars(sys.modules["numpy"].ndarray)
    yield "", fields["base"].__get__(array)
    if fields["dtype"].__get__(array).kind == "O":
        yield from (("[…]", item) for item in fields["flat"].__get__(array))


def _frames() -> list[tuple[FrameType, str]]:
    """Outermost first, with the thread's name. An uncaught exception keeps those that it left."""
    names = {
        thread.ident: objects.namespace_of(thread)["_name"] for thread in threading.enumerate()
    }
    names[threading.main_thread().ident] = ""
    stacks = [
        (_programs_own(traceback.walk_stack(top))[::-1], names.get(ident, ""))
        for ident, top in threads.top_frames().items()
    ]
    if (error := getattr(sys, "last_value", None)) is not None:
        entries = traceback.walk_tb(vars(BaseException)["__traceback__"].__get__(error))
        stacks.append((_programs_own(entries), ""))
    return [(f, name) for frames, name in sorted(stacks, key=lambda s: s[1]) for f in frames]


def _programs_own(entries: Iterable[tuple[FrameType, int]]) -> list[FrameType]:
    """A frame of ours in its own variables would be a cycle, and keep all that was searched."""
    return [f for f, _ in entries if not f.f_code.co_filename.startswith(PACKAGE_FOLDER)]
