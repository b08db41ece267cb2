"""Ordinary work, and the calls that a finalizer or a signal handler may make in its middle."""

import collections
import contextlib

import numpy as np

from saferes import gpu
from tests.witness import features, watch
from tests.witness.uses import BUMP, DATA, GRID, Node, check

QUEUE_NOTHING = ("stats", "release", "drop")
ALWAYS_WORK = (*QUEUE_NOTHING, "download", "download_strided", "download_part", "synchronize")


class Program:
    """Both use one kernel, one arena and the same streams, so that they share all they can."""

    def __init__(self, s):
        self.s, self.bump, self.arena, self.side = s, s.kernel(BUMP), s.arena(), s.stream()
        self.log, self.counter = s.upload(DATA), s.zeros(len(DATA), np.int32)
        self.replay = s.graph(lambda: self.bump(self.counter, 1, threads=len(DATA)))
        self.pool = s.pool(list, list.clear, kind="list")
        with self.pool.lease(), self.pool.lease():  # One for the work, and one for an intruder.
            pass
        self.bumps, self.spare = 0, []
        self.outcomes = collections.Counter()

    def work(self):
        s, bump, n = self.s, self.bump, len(DATA)
        with s.scope() as scope, self.arena.frame() as frame:
            x, y = scope.upload(DATA), frame.zeros(n, np.int32)
            bump(x, 1, threads=n)
            y.copy_from(x, stream=self.side)
            with self.arena.frame(stream=self.side) as inner:
                z = inner.full(n, 2, np.int32)
                bump(z[:8], 3, threads=8, stream=self.side, after=s.event())
                check(z, [5] * 8 + [2] * (n - 8))
            scope.graph(lambda: bump(y, 2, threads=n))()
            s.upload(DATA)  # Dropped.
            host = scope.pinned(n, np.int32)
            y.download(host, wait=False).wait()
            assert np.array_equal(host.array, DATA + 3)
            assert np.array_equal(scope.upload(Node(cells=DATA)).download().cells, DATA)
            with self.pool.lease():
                scope.stream().synchronize()
        s.trim()

    def restock(self, count):
        self.spare += [self.s.upload(DATA) for _ in range(count - len(self.spare))]

    def intrude(self, name):
        """It keeps what goes wrong, since the code that it came into might swallow an error."""
        if self.s._state.recording() and name not in QUEUE_NOTHING:
            return  # What a thread queues while it records is part of the graph.
        try:
            getattr(self, f"_{name}")()
            self.outcomes["right"] += 1
        except gpu.UnsupportedError as error:
            self.outcomes[repr(error) if name in ALWAYS_WORK else "refused"] += 1
        except Exception as error:
            self.outcomes[repr(error)] += 1

    def check(self):
        check(self.counter, [self.bumps] * len(DATA))
        assert set(self.outcomes) - {"refused"} == {"right"}, self.outcomes

    def _stats(self):
        assert self.s.stats().live["buffer"] >= 2

    def _release(self):
        if self.spare:
            buffer = self.spare.pop()
            buffer.release()
            assert buffer.released

    def _drop(self):
        del self.spare[-1:]

    def _download(self):
        check(self.log, DATA)

    def _synchronize(self):
        self.s.synchronize()

    def _launch(self):
        self.bump(self.counter, 7, threads=len(DATA), stream=self.side)
        self.bumps += 7

    def _replay(self):
        self.replay()
        self.bumps += 1

    def _upload(self):
        with self.s.upload(DATA[::-1]) as x:
            check(x, DATA[::-1])

    def _view(self):
        check(self.log[3:9], DATA[3:9])

    def _frame(self):
        with self.arena.frame() as frame:
            check(frame.full(len(DATA), -1, np.int32), [-1] * len(DATA))

    def _stream(self):
        with self.s.stream() as stream:
            assert self.s.event(stream).wait()

    def _lease(self):
        with self.pool.lease() as items:
            assert items == []

    def _trim(self):
        self.s.trim()
        self.arena.trim()


class ImagingProgram(Program):
    """With images, strided views, and two other sessions."""

    @classmethod
    @contextlib.contextmanager
    def watched(cls, device):
        """The driver must hold nothing afterwards."""
        features.make_contexts(device)
        with (
            watch(device) as seen,
            features.near_session(device) as s,
            features.near_session(device) as near,
            features.far_session(device) as far,
        ):
            yield cls(s, near, far)
        seen.assert_clean()

    def __init__(self, s, near, far):
        super().__init__(s)
        self.others, self.scale = (near, far), features.image_program(s)["scale_image"]
        self.strided, self.part = s.upload(GRID)[::-2, 1::3], s.image(GRID)[2:5, 1:]
        self.images = [s.image(features.PIXELS) for _ in range(2)]
        self.canvas, self.abroad = s.upload(GRID), [other.upload(GRID) for other in self.others]
        self.events = [other.event() for other in self.others]
        self.columns = self.canvas[:, 1], self.canvas[::-1, 1]

    def work(self):
        with self.s.scope() as scope:
            features.use_image_copies(scope)
            features.use_images_in_frames(scope)
            features.use_sampling(scope, self.scale)
            features.use_strided_views(scope)
            for other in self.others:
                with other.scope() as abroad:
                    features.exchange(scope, abroad)
        self.s.trim()

    def restock(self, count):
        self.spare += [self.s.image(GRID) for _ in range(count - len(self.spare))]

    def _download_strided(self):
        check(self.strided, GRID[::-2, 1::3])

    def _download_part(self):
        check(self.part, GRID[2:5, 1:])

    def _copy_strided(self):
        forwards, backwards = self.columns
        forwards.upload(DATA[:8])
        backwards.copy_from(forwards)
        check(forwards, DATA[7::-1])

    def _image(self):
        with self.s.image(GRID.T) as image:
            image[0].fill(-1)
            check(image, [[-1] * 8, *GRID.T[1:]])

    def _sample(self):
        a = self.outcomes.total()
        features.scale_image(self.scale, *self.images, a, stream=self.side)
        check(self.images[1], 3 * features.PIXELS + a)

    def _cross(self):
        """Both ways, so that either session may be the one that it came into."""
        turn = self.outcomes.total()
        there = self.abroad[turn % 2]
        target, source = (self.canvas, there) if turn % 4 < 2 else (there, self.canvas)
        target.copy_from(source, after=self.events[turn % 2])
        check(target, source.download())
        target.fill(turn)


def _intruders(cls):
    return [name[1:] for name in vars(cls) if name[0] == "_" and name[1] != "_"]


INTRUDERS = _intruders(Program)
IMAGING_INTRUDERS = _intruders(ImagingProgram)
