"""Heat spreading through a plate, eager and replayed: python examples/heat.py [--size N]

One function describes a round of the solver. It is first called as it is, and then recorded once
and replayed as a graph. The heater's power changes every round, so it is a `param`.
"""

import argparse
import sys
import time

import numpy as np

from saferes import gpu

STEPS = 20  # In a round. It is even, so that a round ends in the buffer where it began.
RATE = 0.2  # Stable up to 0.25.

SOURCE = """
__kernel void heat(__global float *plate, __global const float *heater, float power) {
    plate[get_global_id(0)] += power * heater[get_global_id(0)];
}

// The edge is held at zero.
__kernel void diffuse(__global float *next, __global const float *now, int n, float rate) {
    int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
    if (x == 0 || y == 0 || x == n - 1 || y == n - 1)
        next[i] = 0;
    else
        next[i] = now[i] + rate * (now[i - 1] + now[i + 1] + now[i - n] + now[i + n] - 4 * now[i]);
}"""


def solve(s, heater, powers, replay):
    """The plate after one round for each power, and the seconds that the rounds took."""
    with s.scope() as job:
        program, arena, n = job.program(SOURCE), job.arena(), len(heater)
        heat, diffuse = program["heat"], program["diffuse"]
        plate, footprint = job.zeros((n, n), np.float32), job.upload(heater, np.float32)
        power = job.param(np.float32, 0.0)

        def one_round():
            heat(plate, footprint, power, threads=n * n)
            with arena.frame() as f:
                scratch = f.empty((n, n), np.float32)
                for _ in range(STEPS // 2):
                    diffuse(scratch, plate, n, RATE, threads=(n, n))
                    diffuse(plate, scratch, n, RATE, threads=(n, n))

        advance = job.graph(one_round) if replay else one_round
        advance()  # With no power this changes nothing; it keeps first-use costs out of the time.
        job.synchronize()
        began = time.perf_counter()
        for value in powers:
            power.value = value
            advance()
        return plate.download(), time.perf_counter() - began


def solve_in_numpy(heater, powers):
    plate = np.zeros(heater.shape)
    for power in powers:
        plate += power * heater
        for _ in range(STEPS):
            inner = plate[1:-1, 1:-1]
            around = plate[1:-1, :-2] + plate[1:-1, 2:] + plate[:-2, 1:-1] + plate[2:, 1:-1]
            plate = np.pad(inner + RATE * (around - 4 * inner), 1)
    return plate


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("--size", type=int, default=128, metavar="N", help="cells along an edge")
    parser.add_argument("--rounds", type=int, default=200, help=f"of {STEPS} steps each")
    options = parser.parse_args()
    if options.size < 3 or options.rounds < 1:
        parser.error("--size must be at least 3, and --rounds at least 1")
    y, x = np.indices((options.size, options.size)) / options.size
    heater = np.exp(-((x - 0.3) ** 2 + (y - 0.6) ** 2) / 0.01)
    powers = 1 + np.sin(np.arange(options.rounds) / 10)
    expected = solve_in_numpy(heater, powers)

    with gpu.session() as s:
        print(f"{options.rounds} rounds of {STEPS + 1} launches on {s.device}")
        for label, replay in (("eager", False), ("replayed", True)):
            plate, seconds = solve(s, heater, powers, replay)
            error = np.abs(plate - expected).max() / expected.max()
            each = seconds / options.rounds * 1e6
            print(f"{label:>8}: {each:8,.1f} µs a round, relative error against NumPy {error:.1e}")
            if not error < 1e-3:
                sys.exit("the result differs from NumPy's")


if __name__ == "__main__":
    main()
