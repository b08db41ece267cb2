"""Time programs under `saferes run` against themselves under `python`, and the search for holders.

Three processes run each loop in turns. A ratio is of total times, since samples come in bursts.
"""

import argparse
import contextlib
import importlib.util
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import runs
from benchmarks.markdown import Table, figure_text, ratio_text
from saferes import gpu

LOOPS = Path(__file__).with_name("loops.py")
WAYS = ([], ["-m", "saferes", "run"], ["-m", "saferes", "run", "--native"])
TURN_SECONDS = 0.1
# The title, the library, and the target.
ROWS = {
    "cuda": {
        "pytorch_training": ("PyTorch: training a transformer", "torch", 1.15),
        "pytorch_tiny_training": ("PyTorch: the same, bound by the host", "torch", 1.15),
        "pytorch_allocations": ("PyTorch: small allocations only", "torch", 3),
        "cupy_loop": ("CuPy: array arithmetic", "cupy", 1.15),
        "cupy_allocations": ("CuPy: small allocations only", "cupy", 3),
    },
    "opencl": {
        "pyopencl_loop": ("pyopencl: array arithmetic", "pyopencl", 1.15),
        "pyopencl_launches": ("pyopencl: tiny launches only", "pyopencl", 1.15),
        "pyopencl_allocations": ("pyopencl: small allocations only", "pyopencl", 3),
    },
}
TABLE = Table(
    {"Loop": -36, "Plain, µs": 9, "Watched": 7, "--native": 8, "Target": 6, "Memory, KiB": 11}
)


def take_turn(process, rounds):
    print(rounds, file=process.stdin, flush=True)
    answer = process.stdout.readline().split()
    if not answer:
        sys.exit(f"{process.args} failed:\n{process.stderr.read()}")
    return float(answer[0]), int(answer[1]), answer[2]


def measure(name, turns):
    """Seconds a round, each way; and what watching adds to memory after a tenth of the run."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen([sys.executable, *way, LOOPS, name], **pipes, text=True)
            )
            for way in WAYS
        ]
        for rounds in (3, 20):  # The first compile, and fill pools.
            seconds = min(take_turn(process, rounds)[0] for process in processes) / rounds
        rounds = max(1, int(TURN_SECONDS / seconds))
        history = [[] for _ in processes]
        for turn in range(turns):
            for index in (0, 1, 2) if turn % 2 else (2, 1, 0):
                history[index].append(take_turn(processes[index], rounds))
        reports = [process.communicate()[1] for process in processes]
    if len({each[-1][2] for each in history}) > 1:
        sys.exit(f"{name} computed something else when it was watched")
    if not all("No leak found" in report for report in reports[1:]):
        sys.exit(f"{name} is clean, but:\n{reports[1]}{reports[2]}")
    gains = [each[-1][1] - each[turns // 10][1] for each in history]
    times = [sum(turn[0] for turn in each) / (turns * rounds) for each in history]
    return times, max(gains[1:]) - gains[0]


class Node:
    def __init__(self, value):
        self.value = value


def seconds_to_find_holder(objects):
    """The leak lies deeper than every other object, so all are searched."""
    crowd = [Node([index]) for index in range(objects // 2)]
    deep = Node(Node(Node(Node([]))))
    with gpu.owner() as scope:
        try:
            with gpu.no_leaks():
                deep.value.value.value.value.append(scope.adopt(crowd[0], id, kind="decoder"))
                began = time.perf_counter()
        except gpu.LeakError as error:
            if "held by  deep.value.value…[…]" not in str(error):
                sys.exit(f"the holder was not found:\n{error}")
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.watching", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[], metavar="ROW", help="parts of titles")
    parser.add_argument("--quick", action="store_true", help="few turns, for rough figures")
    options = parser.parse_args()
    with gpu.session() as s:
        device = s.device
    rows = ROWS[device.backend]
    print(runs.bullets({**runs.about(), "device": str(device)}), TABLE.heading(), sep="\n\n")
    for name in runs.chosen({name: row[0] for name, row in rows.items()}, options.only):
        title, library, target = rows[name]
        if not importlib.util.find_spec(library):
            print(TABLE.line(f"{title} (no {library})", *[""] * 5))
            continue
        (plain, *watched), gain = measure(name, 4 if options.quick else 40)
        ratios = [ratio_text(time / plain, time / plain > target) for time in watched]
        cells = figure_text(plain * 1e6), *ratios, str(target), f"{gain / 1024:+,.0f}"
        print(TABLE.line(title, *cells), flush=True)
    print("\nMemory is what a watched process gains over the plain one after a tenth of the run.")
    objects = 10_000 if options.quick else 1_000_000
    seconds = seconds_to_find_holder(objects)
    print(
        f"Finding a holder among {objects:,} objects: {seconds:.1f} s (target: 5 s for a million)"
    )


if __name__ == "__main__":
    main()
