"""The work that every contender does, and its right answers."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import Loop, Unavailable
from benchmarks.hot_loops.kernels import FACTOR, THREADS
from saferes import gpu

LENGTH = 16_384  # Of a temporary: 64 KiB of float32.
NBYTES = 4 * LENGTH
SHAPE = (128, 128)
X = np.arange(THREADS, dtype=np.float32)  # 1 KiB.
LONG_X = np.arange(LENGTH, dtype=np.float32)
NO_TOTAL = np.zeros(THREADS, np.uint32)
# Too many for a small cache to hold, and shuffled, so that every turn has a like mix.
_SIZES = (THREADS + np.random.default_rng(0).permutation(2048)).tolist()

Run = Callable[[int], Any]
Read = Callable[[], NDArray[Any]]


class Contender:
    """One library on one device. A method named after a work takes a stack and gives a `Loop`.

    That stack ends with the row, and the constructor's with the device's last row. Each work spells
    out its own loop: a shared one would add a call to every step, and pull all ratios towards 1.
    """

    version = ""
    drain: Callable[[], object]

    def __init__(self, device: gpu.Device, stack: ExitStack, transfer_bytes: int) -> None:
        self.transfer_bytes = transfer_bytes
        self.open(device, stack)

    def open(self, device: gpu.Device, stack: ExitStack) -> None:
        raise NotImplementedError

    @property
    def payload(self) -> NDArray[np.int32]:
        return _payload(self.transfer_bytes)

    def transfers(self, copy: Callable[[], object], result: Read) -> Loop:
        def run(count: int) -> None:
            for _ in range(count):
                copy()

        return Loop(run, result, lambda _: self.payload)


def torch_with_cuda() -> ModuleType:
    import torch

    if not torch.cuda.is_available():
        raise Unavailable("this PyTorch has no CUDA")
    return torch


@functools.cache
def _payload(nbytes: int) -> NDArray[np.int32]:
    return np.arange(1, nbytes // 4 + 1, dtype=np.int32)


def _endless(values: Iterator[Any]) -> Callable[[int], Iterator[Any]]:
    """`take(count)` goes on from where the last turn stopped."""
    return functools.partial(itertools.islice, values)


def sizes() -> Callable[[int], Iterator[int]]:
    return _endless(itertools.cycle(_SIZES))


def offsets() -> Callable[[int], Iterator[int]]:
    """Where each view of `LONG_X` starts."""
    return _endless(itertools.cycle(range(0, LENGTH, THREADS)))


def fill_values() -> Callable[[int], Iterator[float]]:
    return _endless(itertools.count(1.0))


def launches(run: Run, *totals: Read, chained: int = 1) -> Loop:
    """For each total, a step is `chained` launches that each read the one before."""
    y, added = X, 0
    for _ in range(chained):
        y = FACTOR * y + 1
        added += y.astype(np.uint64)
    return Loop(
        run,
        lambda: [total() for total in totals],
        lambda done: [(added * done).astype(np.uint32)] * len(totals),
    )


def launches_on_views(run: Run, total: Read) -> Loop:
    added = (FACTOR * LONG_X + 1).astype(np.uint64).reshape(-1, THREADS)

    def expected(done: int) -> NDArray[np.uint32]:
        laps, rest = divmod(done, len(added))
        return (laps * added.sum(axis=0) + added[:rest].sum(axis=0)).astype(np.uint32)

    return Loop(run, total, expected)


def fills(run: Run, filled: Read) -> Loop:
    return Loop(run, filled, lambda done: np.full(THREADS, done, np.float32))


def giving(run: Run, expected: object, read: Callable[[Any], object] = lambda last: last) -> Loop:
    """For work that leaves no trace: `run` gives what its last step made."""
    return Loop(run, lambda: read(run(1)), lambda _: expected)


def round_trips(run: Run) -> Loop:
    return giving(run, FACTOR * X + 1)
