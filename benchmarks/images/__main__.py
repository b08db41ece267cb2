"""Images and strided views against the raw bindings and CuPy.

Contenders take turns in one run, each turn ends with the device drained, and a ratio is of medians.
The exit status is 1 if a contender failed or gave a wrong result; a missed target is no failure.
"""

import argparse
import sys
from functools import partial

from benchmarks.harness import FULL_EFFORT, QUICK_EFFORT, race
from benchmarks.images.contenders import InCudaBindings, InCuPy, InPyOpenCL, Ours
from benchmarks.images.work import data_for, rows
from benchmarks.markdown import Table, figure_text, ratio_text
from saferes import gpu

PEERS = {
    ("opencl", "raw"): ("pyopencl", InPyOpenCL),
    ("cuda", "raw"): ("cuda.bindings", InCudaBindings),
    ("cuda", "CuPy"): ("CuPy", InCuPy),
}
TABLE = Table({"Work": -42, "saferes µs": 10, "Peer": -13, "Peer µs": 9, "Ratio": 8, "Target": 6})


def measure(device, side, effort):
    """Each row that has a peer on this device, with the peer's name and the two outcomes."""

    def prepare(row, cls, stack):
        contender = cls(device, stack)
        return getattr(contender, row.work)(data_for(row), row.index), contender.drain

    for row in rows(side):
        if peer := PEERS.get((device.backend, row.peer)):
            entrants = {cls: partial(prepare, row, cls) for cls in (Ours, peer[1])}
            yield row, peer[0], *race(entrants, 2000, effort).values()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.images", description=__doc__)
    parser.add_argument("--device", help="part of a device's name")
    parser.add_argument("--backend", choices=["cuda", "opencl"])
    parser.add_argument("--quick", action="store_true", help="few turns, for rough figures")
    options, failed = parser.parse_args(), False
    with gpu.session(options.device, backend=options.backend) as s:
        print(f"{s.device}\n\n{TABLE.heading()}")
        effort = QUICK_EFFORT if options.quick else FULL_EFFORT
        for row, name, ours, peer in measure(s.device, 4096, effort):
            times = [each.problem or figure_text(each.median * 1e6) for each in (ours, peer)]
            ratio = ours.median and peer.median and ours.median / peer.median
            missed = bool(ratio and row.target and ratio > row.target)
            cells = row.title, times[0], name, times[1], ratio_text(ratio, missed)
            print(TABLE.line(*cells, figure_text(row.target)), flush=True)
            failed = failed or ours.failed or peer.failed
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
