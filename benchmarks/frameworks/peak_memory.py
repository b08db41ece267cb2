"""The peak device memory of the training loop, with each way to launch its kernels."""

import functools
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.frameworks import arrays, kernels
from benchmarks.frameworks.kernels import BLOCK
from benchmarks.harness import Outcome
from benchmarks.markdown import Table, figure_text, ratio_text
from saferes import gpu

TARGET = 1.05
NAMES = ("leaky_forward", "leaky_backward")
TABLE = Table(
    {
        "Launcher": -43,
        "PyTorch, MiB": 12,
        "saferes, MiB": 12,
        "Steps ahead": 11,
        "Ratio": 9,
        "Target": 6,
    }
)

Launch = Callable[[str, list[Any], int], object]


def by_cupy(s: gpu.Session) -> Launch:
    """Its default stream is PyTorch's too."""
    raw = {name: arrays.cupy_on(s.device).RawKernel(kernels.SOURCE, name) for name in NAMES}
    return lambda name, tensors, n: raw[name](
        (-(-n // BLOCK),), (BLOCK,), (*(t.data_ptr() for t in tensors), np.int32(n))
    )


def by_saferes(s: gpu.Session, argument: Callable[[Any], object] = lambda t: t) -> Launch:
    program = s.program(kernels.SOURCE)
    ours = {name: program[name] for name in NAMES}
    return lambda name, tensors, n: ours[name](*map(argument, tensors), n, threads=n, block=BLOCK)


def wrapping_on_stream(s: gpu.Session) -> Launch:
    stream = arrays.torch_on(s.device).cuda.current_stream()
    return by_saferes(s, functools.partial(s.wrap, stream=stream))


# The first is the peer.
LAUNCHERS: dict[str, Callable[[gpu.Session], Launch]] = {
    "CuPy, given `data_ptr()`": by_cupy,
    "saferes, tensors as they are": by_saferes,
    "saferes, `s.wrap(t)` on each call": lambda s: by_saferes(s, s.wrap),
    "saferes, `s.wrap(t, stream=…)` on each call": wrapping_on_stream,
}


@dataclass
class Peak:
    launcher: str
    outcome: Outcome = field(default_factory=Outcome)
    in_torch: int = 0
    in_saferes: int = 0
    ahead: int = 0

    @property
    def total(self) -> int:
        return self.in_torch + self.in_saferes


def measure(device: gpu.Device, steps: int) -> Iterator[Peak]:
    """Each launcher has a fresh session, and must train as PyTorch's own activation does."""
    expected: list[float] = []
    for label, launcher in LAUNCHERS.items():
        peak = Peak(label)
        with peak.outcome.catching(), gpu.session(device) as s:
            cuda = arrays.torch_on(device).cuda
            from benchmarks.frameworks.training import train

            # The first run also makes cuBLAS's workspaces, which then count for no launcher.
            expected = expected or train(None, steps).trace
            launch = launcher(s)
            train(launch, 1)  # Loading a kernel may wait, and so keep the host from running ahead.
            gc.collect()
            s.synchronize()
            cuda.empty_cache()
            cuda.reset_peak_memory_stats()
            # Reserved, since "allocated" leaves out blocks that are freed but wait for a stream.
            before = cuda.memory_reserved()
            trace, peak.ahead = train(launch, steps)
            peak.in_torch = cuda.max_memory_reserved() - before
            held = s.stats()
            peak.in_saferes = (
                held.peak_bytes + held.pending_bytes + held.cached_bytes + held.exported_bytes
            )
            np.testing.assert_allclose(trace, expected, rtol=1e-4)
        yield peak


def line(peak: Peak, peer: Peak) -> str:
    target = "" if peak is peer else str(TARGET)
    if peak.outcome.problem:
        return TABLE.line(peak.launcher, "", "", "", peak.outcome.problem, target)
    ratio = None if peak is peer or peer.outcome.problem else peak.total / peer.total
    sizes = (figure_text(nbytes / 2**20) for nbytes in (peak.in_torch, peak.in_saferes))
    verdict = ratio_text(ratio, missed=ratio is not None and ratio > TARGET)
    return TABLE.line(peak.launcher, *sizes, str(peak.ahead), verdict, target)
