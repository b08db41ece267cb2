"""The arrays that `accumulate` is launched on, and its right answers."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.frameworks import arrays
from benchmarks.frameworks.kernels import BLOCK
from benchmarks.harness import Loop
from benchmarks.hot_loops.work import Read, Run
from saferes import gpu

N = BLOCK  # One block, so that the host's cost is what shows.
X = np.arange(N, dtype=np.float32) % 8 + 1  # Small, so that every sum is exact.
ZEROS = np.zeros(N, np.float32)
MANY = 64  # Pairs that take turns, so that remembering the last arguments gains nothing.


def sums(run: Run, y: Read) -> Loop:
    return Loop(run, y, lambda done: done * X.astype(np.float64))


class Tensors:
    """Pairs of PyTorch tensors. `x` and `y` are the first."""

    def __init__(self, device: gpu.Device, pairs: int = 1) -> None:
        self._inputs = X + np.arange(pairs, dtype=np.float32)[:, None]
        self._pairs = [
            (arrays.in_torch(device, x), arrays.in_torch(device, ZEROS)) for x in self._inputs
        ]
        self._turns = itertools.cycle(self._pairs)
        self.x, self.y = self._pairs[0]

    def in_turn(self, count: int) -> Iterator[tuple[Any, Any]]:
        """It goes on from where the last call stopped."""
        return itertools.islice(self._turns, count)

    def sums(self, run: Run) -> Loop:
        def expected(done: int) -> object:
            laps, rest = divmod(done, len(self._pairs))
            uses = laps + (np.arange(len(self._pairs)) < rest)
            return uses[:, None] * self._inputs

        return Loop(run, lambda: [y.cpu().numpy() for _, y in self._pairs], expected)
