"""Heat in a plate that two devices share: python examples/split_stencil.py [--devices A B]

Each session has half of the columns, and a copy of the nearest column of the other half. After
each step they renew those copies. `copy_from` orders itself with the kernels of both sessions, so
the loop needs no events. The devices may be of different backends, or the same one twice.
"""

import argparse
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from saferes import gpu

Plate = NDArray[np.float32]

RATE = 0.2  # Stable up to 0.25.

SOURCE = """
__kernel void diffuse(__global float *next, __global const float *now, int width, float rate) {
    int i = get_global_id(1) * width + get_global_id(0);
    float around = now[i - 1] + now[i + 1] + now[i - width] + now[i + width];
    next[i] = now[i] + rate * (around - 4 * now[i]);
}"""


class Half:
    """One session's columns. A step leaves their rim alone: the plate's edge, and the copy."""

    def __init__(self, scope: gpu.Scope, columns: Plate) -> None:
        self.diffuse = scope.kernel(SOURCE)
        self.now, self.next = scope.upload(columns), scope.upload(columns)

    def step(self) -> None:
        height, width = self.now.shape
        # The offset skips the rim, so the kernel has no test for it.
        inside = width - 2, height - 2
        self.diffuse(self.next, self.now, width, RATE, threads=inside, offset=(1, 1))
        self.now, self.next = self.next, self.now


def solve(first: gpu.Session, second: gpu.Session, plate: Plate, steps: int) -> Plate:
    """The plate after `steps`, with its edge held as it was."""
    middle = plate.shape[1] // 2
    with first.scope() as a, second.scope() as b:
        left, right = Half(a, plate[:, : middle + 1]), Half(b, plate[:, middle - 1 :])
        for _ in range(steps):
            left.step()
            right.step()
            left.now[:, -1].copy_from(right.now[:, 1])
            right.now[:, 0].copy_from(left.now[:, -2])
        return np.hstack([left.now[:, :-1].download(), right.now[:, 1:].download()])


def solve_in_numpy(plate: Plate, steps: int) -> NDArray[np.float64]:
    now = plate.astype(np.float64)
    for _ in range(steps):
        around = now[1:-1, :-2] + now[1:-1, 2:] + now[:-2, 1:-1] + now[2:, 1:-1]
        now[1:-1, 1:-1] += RATE * (around - 4 * now[1:-1, 1:-1])
    return now


def default_devices() -> Sequence[gpu.Device | None]:
    """The best two, or the only one twice. Oclgrind is a simulator, and would hold the other up."""
    found = [d for d in gpu.devices() if d.has_compiler and "Oclgrind" not in d.name]
    return (found * 2)[:2] or [None, None]  # A session then takes what there is, or says why not.


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("--size", type=int, default=512, metavar="N", help="cells along an edge")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument(
        "--devices",
        nargs=2,
        type=lambda text: int(text) if text.isdecimal() and len(text) < 3 else text,  # Not "4090".
        metavar=("A", "B"),
        help="each an index from `saferes devices`, a backend or part of a name",
    )
    options = parser.parse_args(argv)
    if options.size < 4 or options.steps < 1:
        parser.error("--size must be at least 4, and --steps at least 1")
    # Noise, so that neighbours differ and a stale or wrong column shows.
    plate = np.random.default_rng(0).random((options.size, options.size), np.float32)

    a, b = options.devices or default_devices()
    with gpu.session(a) as first, gpu.session(b) as second:
        print(f" left half on {first.device}\nright half on {second.device}")
        result = solve(first, second, plate, options.steps)
    error = np.abs(result - solve_in_numpy(plate, options.steps)).max()
    print(f"largest difference from NumPy after {options.steps} steps: {error:.1e}")
    if not error < 1e-4:
        sys.exit("the result differs from NumPy's")


if __name__ == "__main__":
    main()
