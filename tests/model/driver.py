"""A session beside its model: choosing what to act on, and judging what each call does."""

import collections
import contextlib
import os
import random

import numpy as np

from saferes import gpu
from tests.model import kernels
from tests.model.ownership import SCOPES, UNKNOWN, World
from tests.support import devices, stall

SIZES = (0, 2, 32, 64, 64, 64, 64, 256, 256, 9000)  # In cells of four bytes.
PADDING = 4096  # The most that alignment and guard zones may add to one allocation.
MEMORY_LIMIT = 100_000
_RECENT = 5
_RELEASED_HANDLES = 6

ACTIONS = []
RECORDABLE = []  # Those that a graph's function may take.
_MAKERS = {}


def action(*, weight=1, recordable=False, makes=None):
    def register(function):
        ACTIONS.extend([function] * weight)
        RECORDABLE.extend([function] * weight * recordable)
        if makes:
            _MAKERS[makes] = function
        return function

    return register


class NothingToActOn(Exception):
    pass


class Refused(Exception):
    """A call raised what the model allows."""


class Recording:
    def __init__(self):
        self.effects = []
        self.needs = set()
        self.scratch_bytes = 0


class Driver:
    def __init__(self, device, *, debug, limited):
        self.device, self.debug = device, debug
        self.limit = MEMORY_LIMIT if limited else None
        self.session = gpu.session(device, debug=debug, memory_limit=self.limit)
        self.world = World(self.session)
        self.random = random.Random()
        self.recording = None
        self.image_program = None  # Only the sessions that need it compile it.
        self.omitted = set()  # Actions that this session never takes.
        self.depth = 0  # Of actions inside actions.
        self.log = collections.deque(maxlen=60)
        self.outcomes = collections.Counter()
        # Debugging and a full memory wait at any time. So may a GPU's driver.
        is_steady = device.kind != "gpu" and not debug and not limited
        self.can_stall = is_steady and devices.can_stall(device)
        self.stalled = set()  # The streams that cannot get on. None is the default one.
        self._stall = contextlib.ExitStack()

    def compile(self):
        self.program = self.world.add(
            "program", kernels.compile_in(self.session), self.world.session
        )

    # Choosing

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, options):
        return self.random.choice(options)

    def pick(self, *kinds, where=None):
        """Mostly a recent, live one, so that actions meet. It makes one if there is none."""
        for attempt in range(2):
            found = [t for t in self.world.held if t.kind in kinds and t.handle is not None]
            found = list(filter(where, found))
            wanted = self.chance(0.96)
            if found := [t for t in found if t.live == wanted] or [t for t in found if t.live]:
                return self.choose(found[-_RECENT:] if self.chance(0.7) else found)
            maker = _MAKERS.get(kinds[0])
            if not attempt and maker in self.options():
                maker(self)
        raise NothingToActOn

    def pick_scope(self):
        def is_clear(scope):
            """Nothing says whether a frame of a graph's function nests in one from outside."""
            return scope.kind != "frame" or scope.recording or not self.recording

        if self.recording and (own := [f for f in self.world.of_kind("frame") if f.recording]):
            return own[-1] if self.chance(0.8) else self.pick(*SCOPES, where=is_clear)
        return self.pick(*SCOPES, where=is_clear)

    def pick_placement(self):
        """The keywords `stream` and `after`, and the things that they name."""
        streams = [t for t in self.world.held if t.kind == "stream"]
        stream = self.pick("stream") if streams and self.chance(0.6) else None
        events = [self.pick("event")] if not self.recording and self.chance(0.1) else []
        return Placement(stream, events)

    def cells(self, count):
        start, stride = self.random.getrandbits(32), self.random.getrandbits(16)
        return (start + stride * np.arange(count, dtype=np.int64)) % 2**32

    # Acting

    def act(self, function):
        self.depth += 1
        try:
            function(self)
            outcome = "done"
        except Refused:
            outcome = "refused"
        except NothingToActOn:
            outcome = "idle"
        finally:
            self.depth -= 1
        self.outcomes[function.__name__, outcome] += 1
        released = [thing for thing in self.world.held if not thing.live]
        if not self.depth:
            for thing in released[:-_RELEASED_HANDLES]:
                self.world.drop(thing)
        return outcome != "idle"

    def act_a_few_times(self, most):
        for _ in range(self.random.randint(1, most) if self.depth < 4 else 0):
            self.act(self.choose(self.options()))

    def options(self):
        return [a for a in (RECORDABLE if self.recording else ACTIONS) if a not in self.omitted]

    def call(self, text, function, *uses, refusals=(), room=None):
        """Give `function()`, or raise `Refused` if it fails for one of the model's reasons.

        `room` is the scope, and the least and the most bytes, that it allocates.
        """
        self.log.append(f"{'  ' * self.depth}{text} {[use for use in uses if use]}")
        must = {error for error in refusals if error}
        if not all(use.live for use in uses if use):
            must.add(gpu.ReleasedError)
        if room and self._cannot_fit(*room[:2]):
            must.add(gpu.OutOfMemoryError)
        try:
            result = function()
        except gpu.Error as error:
            self.log.append(f"{'  ' * self.depth}  -> {type(error).__name__}")
            tight = room and type(error) is gpu.OutOfMemoryError and self._is_tight(*room[::2])
            if type(error) not in must and not tight:
                raise
            if type(error) is gpu.ReleasedError:
                lines = [line for line in str(error).splitlines() if line.startswith("  ")]
                assert [__package__.replace(".", os.sep) in line for line in lines] == [True] * 2
        else:
            assert not must, f"{text} should have raised one of {must}"
            return result
        raise Refused

    def work(self, text, function, effect, uses, placement, **expected):
        """Device work: `effect` changes the model's cells now, or at each replay."""
        keywords = placement.keywords()
        text = f"{text} {placement}"
        result = self.call(text, lambda: function(**keywords), *uses, *placement.uses, **expected)
        self.queued(effect, uses, placement)
        return result

    def queued(self, effect, uses, placement):
        if self.recording:
            self.recording.effects.append(effect)
            self.recording.needs.update(
                use for use in uses if not (use.root.in_frame and use.root.owner.recording)
            )
            return
        effect()
        if any(event.stalled is self.stalled for event in placement.events):
            self.stalled.add(placement.stream)

    def refusal_while_recording(self):
        return self.recording and gpu.UnsupportedError

    # Memory

    def device_bytes(self, padded=False):
        """What the device must hold. Padded, it is the most that saferes may hold on to."""
        world = self.world
        own = [t for t in world.of_kind("buffer", "struct") if not t.in_frame]
        own += world.of_kind("image")  # In a frame too, it has a block of its own.
        total = sum(thing.nbytes for thing in own)
        if not padded:
            return total + sum(map(world.arena_used, world.of_kind("arena")))
        total += sum(graph.recorded.scratch_bytes for graph in world.of_kind("graph"))
        total += sum(arena.handle.reserved for arena in world.of_kind("arena"))
        return total + PADDING * len(own) * self.debug

    def _cannot_fit(self, scope, nbytes):
        if not nbytes or not scope.live:
            return False
        limit = scope.arena.limit if scope.kind == "frame" else None
        if limit and self.world.arena_used(scope.arena) + nbytes > limit:
            return True
        return bool(self.limit) and self.device_bytes() + nbytes > self.limit

    def _is_tight(self, scope, nbytes):
        limit = scope.arena.limit if scope.kind == "frame" else None
        if limit and scope.arena.handle.reserved + nbytes + PADDING > limit:
            return True
        return bool(self.limit) and self.device_bytes(padded=True) + nbytes + PADDING > self.limit

    def allocate(self, kind, text, scope, make, sizes, *uses, refusals=(), **more):
        """A buffer, an image or a struct of between `sizes[0]` and `sizes[1]` bytes."""
        world, in_frame = self.world, scope.kind == "frame"
        refusals = [*refusals, world.has_inner_frame(scope) and gpu.ArgumentError]
        payer = world.session if kind == "image" else scope  # No arena's limit counts images.
        handle = self.call(text, make, scope, *uses, refusals=refusals, room=(payer, *sizes))
        assert sizes[0] <= handle.nbytes <= sizes[1]
        if in_frame and kind != "image":
            arena = scope.arena
            taken = arena.handle.used - world.arena_used(arena)
            assert handle.nbytes <= taken <= handle.nbytes + PADDING
            scope.used += taken
            arena.peak = max(arena.peak, world.arena_used(arena))
        return world.add(kind, handle, scope, nbytes=handle.nbytes, in_frame=in_frame, **more)

    # Stalls

    def stall(self, stream):
        self.log.append(f"stall {stream}")
        handle = stream.handle if stream else self.session.default_stream
        with handle.native() as queue:  # So that the stall does not keep the handle alive.
            self._stall.enter_context(stall.stall(queue, seconds=30))
        self.stalled.add(stream)

    def before_waiting(self):
        """All other calls must return while a stream is stalled."""
        if self.stalled:
            self.log.append("end of the stall")
            self.stalled = set()
            self._stall.close()


class Placement:
    def __init__(self, stream=None, events=()):
        self.stream, self.events = stream, events
        self.uses = [stream, *events]

    def __repr__(self):
        return f"on {self.stream or 'the default stream'}"

    def keywords(self):
        after = [event.handle for event in self.events] or None
        return {"stream": self.stream and self.stream.handle, "after": after}


def host_data(cells, shape, dtype):
    return cells.astype(np.uint32).view(dtype).reshape(shape)


def assert_holds(array, cells):
    found, cells = array.reshape(-1).view(np.uint32), cells.reshape(-1)
    assert found.shape == cells.shape
    wrong = np.flatnonzero((cells != UNKNOWN) & (cells != found))
    assert not wrong.size, f"cells {wrong[:4]} hold {found[wrong[:4]]}, not {cells[wrong[:4]]}"
