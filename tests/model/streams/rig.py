"""A session with several streams, and what each of its buffers would hold with only one."""

import collections
import dataclasses
import itertools

import numpy as np

from saferes import gpu
from tests.model.kernels import Link
from tests.support import devices
from tests.witness import features

WIDTH = 128  # The cells that an operation touches. Every device takes a view at 512 bytes.
MAX_FRAME_BYTES = 12 << 10
_ARENA_LIMIT = 2 * MAX_FRAME_BYTES  # The least with which a round is promised to fit.
_MEMORY_LIMIT = 96 << 10

# `mix_in` keeps a trace of every earlier value, so a wrong one lasts until it is checked.
_SOURCE = """
__kernel void mix_in(__global const uint *x, __global uint *y, uint a) {
    size_t i = get_global_id(0);
    y[i] = 5 * y[i] + 3 * x[i] + a;
}
__kernel void count_from(__global uint *y, uint a) {
    uint i = get_global_id(0);
    y[i] = a + i;
}
"""
_WITH_REAL_POINTERS = """
__kernel void bump(__global const Link *link, uint a) {
    size_t i = get_global_id(0);
    SR_PTR(link->target)[i] = 7 * SR_PTR(link->target)[i] + a;
}
"""


@dataclasses.dataclass(eq=False, repr=False)
class Thing:
    """A buffer, an image, a view or a pinned buffer, with the cells that it must end with."""

    name: str
    handle: object
    cells: np.ndarray
    frame: object = None
    last_stream: object = None
    is_image: bool = False  # Then it has rows of `WIDTH`, though its cells are flat.

    def __repr__(self):
        return self.name


@dataclasses.dataclass(eq=False, repr=False)
class Stream:
    name: str
    handle: object
    digest: Thing  # No other stream touches it, so a read into it orders nothing else.

    def __repr__(self):
        return self.name


class Rig:
    def __init__(self, device, gates, random):
        self.gates, self.random = gates, random
        self.log = collections.deque(maxlen=80)
        self._serials = itertools.count()
        self.streams, self.buffers, self.pinned = [], [], []
        self.frames, self.graphs, self.events = [], [], []
        self.arena_limit = _ARENA_LIMIT if self.chance(0.25) else None
        self.memory_limit = _MEMORY_LIMIT if self.chance(0.15) else None
        borrowed = devices.shared_context(device)
        self.session = gpu.session(device, borrow=borrowed, memory_limit=self.memory_limit)

    def prepare(self):
        """Do all that CUDA would make wait for a gate."""
        s = self.session
        self.arena = s.arena(self.choose((None, 4096)), limit=self.arena_limit)
        self.graph_arena = s.arena() if self.arena_limit else self.arena
        self.add_stream(s.default_stream)
        x, pointers = self.streams[0].digest.handle, s.device.real_pointers
        program = s.program(_SOURCE + _WITH_REAL_POINTERS * pointers, structs=[Link] * pointers)
        self.mix_in, self.count_from = program["mix_in"], program["count_from"]
        self.bump = program["bump"] if pointers else None
        self.count_from(x, 0, threads=WIDTH)
        self.mix_in(x, x, 0, threads=WIDTH)
        if self.bump:
            self.bump(s.upload(Link(target=x)), 0, threads=WIDTH)
        x.copy_from(s.upload(x.download()))
        self.scale_image = features.image_program(s)["scale_image"]
        features.use_sampling(s, self.scale_image)
        x[::-1].fill(0)
        x.fill(0)
        for _ in range(2):
            self.add_pinned()
        for host in [s.pinned(rows * WIDTH, np.uint32) for rows in (1, 2) * 8]:
            host.release()  # Staged copies find these in the cache.
        s.synchronize()

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, options):
        return self.random.choice(options)

    def number(self):
        return self.random.getrandbits(31)

    def new_cells(self, count=WIDTH):
        return np.arange(count, dtype=np.uint32) * np.uint32(3) + np.uint32(self.number())

    def name(self, kind):
        return f"{kind}{next(self._serials)}"

    def note(self, text):
        self.gates.calls += 1
        self.log.append(text)

    def add_stream(self, handle):
        name = self.name("stream")
        self.note(f"open {name}")
        zeros = self.session.zeros(WIDTH, np.uint32, stream=handle)
        digest = Thing(f"digest of {name}", zeros, np.zeros(WIDTH, np.uint32))
        self.streams.append(Stream(name, handle, digest))
        digest.last_stream = name

    def add_pinned(self):
        host = Thing(self.name("pinned"), self.session.pinned(WIDTH, np.uint32), self.new_cells())
        self.note(f"make {host}")
        host.handle.array[:] = host.cells
        self.pinned.append(host)

    def stream(self, besides=None):
        return self.choose([s for s in self.streams if s is not besides] or self.streams)

    def on(self, stream):
        """The keywords that put an operation on `stream`, or now and then on its default."""
        keywords = {"stream": stream.handle}
        if stream is self.streams[0] and self.chance(0.7):
            keywords = {}
        if self.events and self.chance(0.05):
            keywords["after"] = self.choose(self.events)
        return keywords

    def window(self, buffer, stream=None):
        """`WIDTH` cells of `buffer`: itself, a view, or a view of a view."""
        buffer.last_stream = stream.name if stream else buffer.last_stream
        if len(buffer.cells) == WIDTH and self.chance(0.8):
            return buffer
        row = self.random.randrange(len(buffer.cells) // WIDTH)
        part = slice(row * WIDTH, (row + 1) * WIDTH)
        view = buffer.handle[part] if self.chance(0.7) else buffer.handle.reshape(-1, WIDTH)[row]
        return Thing(f"{buffer}[row {row}]", view, buffer.cells[part])

    def part(self, buffer, stream=None):
        """`WIDTH` cells that no pointer takes: a strided view, or a box of an image."""
        buffer.last_stream = stream.name if stream else buffer.last_stream
        rows = len(buffer.cells) // WIDTH
        if buffer.is_image:
            row = self.random.randrange(rows)
            return Thing(
                f"{buffer}[{row}]", buffer.handle[row], buffer.cells.reshape(-1, WIDTH)[row]
            )
        part = self.choose((np.s_[::-rows], np.s_[::2] if rows > 1 else np.s_[::-1]))
        return Thing(f"{buffer}[::{part.step}]", buffer.handle[part], buffer.cells[part])

    def gate(self, stream):
        rank = self.random.random()
        self.note(f"gate on {stream}, rank {rank:.2f}")
        self.gates.close(stream.handle, rank)

    def check(self, thing, stream=None):
        """By default on the stream that last used it, so that checking hands nothing over."""
        last = [s for s in self.streams if s.name == thing.last_stream]
        stream = stream or self.choose(last or self.streams)
        self.note(f"download {thing} on {stream}")
        with self.gates.expecting_a_wait():
            self.compare(thing, thing.handle.download(stream=stream.handle))

    def compare(self, thing, found):
        found = found.reshape(-1)
        wrong = np.flatnonzero(found != thing.cells)[:3]
        if wrong.size:
            raise WrongValue(f"{thing}: {wrong} hold {found[wrong]}, not {thing.cells[wrong]}")


class WrongValue(AssertionError):
    pass
