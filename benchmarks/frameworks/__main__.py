"""Compare launches on PyTorch, CuPy, JAX and Numba arrays, and the memory of a training loop.

It needs an NVIDIA GPU. A row whose library is absent says so. The exit status is 1 if a contender
failed or gave a wrong result; a missed target is no failure.
"""

import argparse
import sys

from benchmarks import harness, runs
from benchmarks.frameworks import peak_memory
from benchmarks.frameworks.rows import CONTENDERS, ROWS
from benchmarks.hot_loops import report
from benchmarks.hot_loops.measure import measure
from benchmarks.hot_loops.rows import Row
from saferes import gpu

FULL, QUICK = (harness.FULL_EFFORT, 20), (harness.QUICK_EFFORT, 4)  # With the steps of training.
LIBRARIES = ("torch", "cupy", "triton", "jax", "numba")
MEMORY = "memory"


def show_launches(device: gpu.Device, rows: list[Row], effort: harness.Effort) -> bool:
    """Gives whether every contender that is installed worked, as does `show_memory`."""
    results = []
    for result in measure(device, rows, effort, 0, {}, contenders=CONTENDERS):
        print(report.lines(result, results[-1] if results else None), flush=True)
        results.append(result)
    return not any(result.failed for result in results)


def show_memory(device: gpu.Device, steps: int) -> bool:
    print(f"\n### Peak device memory of {steps} training steps\n\n{peak_memory.TABLE.heading()}")
    peaks = []
    for peak in peak_memory.measure(device, steps):
        peaks.append(peak)
        print(peak_memory.line(peak, peaks[0]), flush=True)
    return not any(peak.outcome.failed for peak in peaks)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.frameworks", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=[], metavar="ROW", help="names or parts of titles")
    add("--quick", action="store_true", help="few turns and steps, for rough figures")
    options = parser.parse_args()
    effort, steps = QUICK if options.quick else FULL
    titles = {row.work: row.title for row in ROWS} | {MEMORY: "Peak device memory of training"}
    chosen = runs.chosen(titles, options.only)
    try:
        with gpu.session(backend="cuda") as s:
            device = s.device
    except gpu.NoDeviceError as error:
        sys.exit(f"This benchmark needs an NVIDIA GPU: {error}")

    print(runs.bullets(runs.about()), flush=True)
    worked = [show_launches(device, [row for row in ROWS if row.work in chosen], effort)]
    if MEMORY in chosen:
        worked.append(show_memory(device, steps))
    used = (f"{name} {sys.modules[name].__version__}" for name in LIBRARIES if name in sys.modules)
    print(f"\n{runs.bullets({'versions': ', '.join(used)})}")
    sys.exit(0 if all(worked) else 1)


if __name__ == "__main__":
    main()
