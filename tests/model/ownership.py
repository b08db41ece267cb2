"""Who owns what, by the documented rules. Nothing here looks inside saferes."""

from collections import Counter

import numpy as np

SCOPES = ("session", "scope", "frame")
UNKNOWN = -1  # A cell whose contents are unspecified.
_GO_WHEN_DROPPED = ("buffer", "view", "struct", "pinned", "kernel", "event", "stream")
_GO_WHEN_DROPPED += ("graph", "param", "image", "part")


def unknown_cells(count):
    return np.full(count, UNKNOWN, np.int64)


class Thing:
    """One resource. `handle` is the test's only reference to it, or None once that is dropped."""

    live = True
    base = None  # What it depends on. Without an owner of its own, it shares that one's.
    refers = ()  # What else its handle keeps alive.
    nbytes = 0
    in_frame = False  # Its memory is a frame's.
    recording = None  # Of a frame that a graph's function opened.
    array = None  # A NumPy view that is kept of pinned memory.

    def __init__(self, kind, handle, owner, **more):
        self.kind, self.handle, self.owner = kind, handle, owner
        vars(self).update(more)

    def __repr__(self):
        return f"{self.kind}{self.number}" + ("" if self.live else " (released)")

    @property
    def counted_as(self):
        """A part is a view that no pointer takes: a strided one, or a box of an image."""
        return "view" if self.kind == "part" else self.kind

    @property
    def root(self):
        return self.base.root if self.base else self

    def is_inside(self, scope):
        above = self.owner or self.base
        return above is not None and (above is scope or above.is_inside(scope))

    def bases_ending_before(self, scope):
        if not (base := self.base):
            return []
        ends = base.owner not in (None, scope) and not scope.is_inside(base.owner)
        return [base] * ends + base.bases_ending_before(scope)


class World:
    def __init__(self, session):
        self.session = Thing("session", session, None, number=0)
        self.live = [self.session]
        self.held = [self.session]
        self.lent = []  # Pinned memory of which a NumPy view is kept.
        self.created = Counter()
        self.peak_bytes = 0

    def add(self, kind, handle, owner, **more):
        thing = Thing(kind, handle, owner, **more)
        self.created[thing.counted_as] += 1
        thing.number = self.created[thing.counted_as]
        self.live.append(thing)
        self.held.append(thing)
        if thing.nbytes:
            self.peak_bytes = max(self.peak_bytes, sum(other.nbytes for other in self.live))
        return thing

    def release(self, thing):
        self._end(thing)
        self._collect()

    def _end(self, thing):
        if thing.live:
            thing.live = False
            self.live.remove(thing)
            if thing.kind == "graph":
                thing.refers = ()
            for other in [other for other in self.live if thing in (other.owner, other.base)]:
                self._end(other)

    def drop(self, thing):
        self.held.remove(thing)
        thing.handle = None
        self._collect()

    def _collect(self):
        reachable, pending = set(), list(self.held)
        while pending:
            if (thing := pending.pop()) is not None and thing not in reachable:
                reachable.add(thing)
                pending += (thing.base, *thing.refers)
        for thing in [thing for thing in self.live if thing not in reachable]:
            if thing.kind in _GO_WHEN_DROPPED and not thing.in_frame:
                self._end(thing)

    def can_move(self, thing, scope):
        root = thing.root
        if root.owner is scope or (root is not thing and scope.is_inside(root.owner)):
            return root.kind != "session"
        if root.in_frame or root.kind in ("session", "frame"):
            return False
        return scope is not root and not scope.is_inside(root)

    def move(self, thing, scope):
        """What it depends on moves too, unless that outlasts `scope` anyway."""
        for base in thing.bases_ending_before(scope):
            base.owner = scope
        if thing.owner or thing.root.owner is not scope:
            thing.owner = scope

    def below(self, scope):
        return [thing for thing in self.live if thing.is_inside(scope)]

    def of_kind(self, *kinds):
        return [thing for thing in self.live if thing.kind in kinds]

    def frames_of(self, arena, recording):
        """Outermost first."""
        frames = self.of_kind("frame")
        return [frame for frame in frames if (frame.arena, frame.recording) == (arena, recording)]

    def has_inner_frame(self, thing):
        return any(frame.owner is thing for frame in self.of_kind("frame") if thing.kind == "frame")

    def arena_used(self, arena):
        return sum(frame.used for frame in self.of_kind("frame") if frame.arena is arena)

    def exported_bytes(self):
        return sum(thing.nbytes for thing in self.lent if not thing.live)
