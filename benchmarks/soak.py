"""Long loops stay flat: python -m benchmarks.soak [--device NAME] [--backend B] [--scale F]

Driver objects are counted by the tests' witness, so the times include its cost. The exit status is
1 if anything grows.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from saferes import gpu
from tests.witness import opencl, watch

SOURCE = "__kernel void bump(__global int *x, int by) { x[get_global_id(0)] += by; }"
DATA = np.arange(64, dtype=np.int32)
STRETCHES = 20
WARM_UP_STRETCHES = 2
MAX_HOST_GROWTH = 5 << 20
SPARE_DRIVER_OBJECTS = 32  # How many events are in flight differs from moment to moment.


class Sample(NamedTuple):
    resources: int
    driver_objects: int
    host_bytes: int


def launch_and_wait(s, bump, x, rounds):
    for _ in range(rounds):
        bump(x, 1, threads=len(DATA))
        s.synchronize()


def launch_only(s, bump, x, rounds):
    for _ in range(rounds):
        bump(x, 1, threads=len(DATA))


def round_trips(s, bump, x, rounds):
    for _ in range(rounds):
        y = s.upload(DATA)
        bump(y, 1, threads=len(DATA))
        s.event().wait()
        if y.download()[-1] != DATA[-1] + 1:
            sys.exit("a round trip gave a wrong value")


def fills_and_copies(s, bump, x, rounds):
    with s.arena() as arena:
        for _ in range(rounds):
            with arena.frame() as frame:
                y = frame.zeros(len(DATA), np.int32)
                y.copy_from(x)
                bump(y, 1, threads=len(DATA))
                x.copy_from(y)
    s.synchronize()  # The arena's memory goes back to the driver only when the device is idle.


LOOPS = {
    "Launch, then wait": (launch_and_wait, 1_000_000),
    "Launch, never wait": (launch_only, 1_000_000),
    "Upload, launch, event, download": (round_trips, 100_000),
    "A frame with a fill, two copies and a launch": (fills_and_copies, 200_000),
}


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def soak(s, seen, loop, stretch):
    """A sample at the end of the warm-up, and after each later stretch."""
    bump, x = s.kernel(SOURCE), s.upload(DATA)
    samples = []
    for _ in range(STRETCHES):
        loop(s, bump, x, stretch)
        samples.append(Sample(s.stats().live.total(), seen.live.total(), resident_bytes()))
    launches = 0 if loop is round_trips else stretch * STRETCHES
    if not np.array_equal(x.download(), DATA + launches):
        sys.exit("launches were lost")
    return samples[WARM_UP_STRETCHES - 1 :]


def is_flat(first, peak):
    return (
        peak.resources == first.resources
        and peak.driver_objects <= first.driver_objects + SPARE_DRIVER_OBJECTS
        and peak.host_bytes < first.host_bytes + MAX_HOST_GROWTH
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--device", help="part of a device's name")
    parser.add_argument("--backend", choices=["cuda", "opencl"])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rounds")
    options = parser.parse_args(arguments)
    if not 0 < options.scale <= 1000:
        parser.error("--scale must be above 0, and at most 1000")
    try:
        opencl.install()
        with gpu.session(options.device, backend=options.backend) as s:
            device = s.device
    except (gpu.Error, opencl.NoCompilerError) as error:
        sys.exit(str(error))

    print(f"{device}. Counts are after the warm-up, then the most that was seen.\n")
    print("| Loop | Rounds | Resources | Driver objects | Host growth, MiB | Seconds | Flat |")
    print("|---|---:|---:|---:|---:|---:|---|")
    verdicts = []
    for title, (loop, rounds) in LOOPS.items():
        stretch = max(1, round(rounds * options.scale / STRETCHES))
        began = time.perf_counter()
        with watch(device) as seen, gpu.session(device) as s:
            samples = soak(s, seen, loop, stretch)
        seen.assert_clean()
        first, peak = samples[0], Sample(*map(max, zip(*samples, strict=True)))
        verdicts.append(is_flat(first, peak))
        print(
            f"| {title} | {stretch * STRETCHES:,} | {first.resources}, {peak.resources} "
            f"| {first.driver_objects}, {peak.driver_objects} "
            f"| {(peak.host_bytes - first.host_bytes) / 2**20:.2f} "
            f"| {time.perf_counter() - began:.1f} | {'yes' if verdicts[-1] else 'NO'} |",
            flush=True,
        )
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
