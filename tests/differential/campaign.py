"""A long run: `python -m tests.differential.campaign`, on a machine with an NVIDIA GPU.

CUDA is compared with an OpenCL device. Where they differ, the other OpenCL devices are asked too.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from saferes import gpu
from tests.differential.batch import THREADS, Batch
from tests.support import devices


def work(first_seed, step, seconds):
    """Returns how many expressions were compared, and how many CUDA alone gave otherwise."""
    end, compared, wrong = time.monotonic() + seconds, 0, 0
    references = [device for device in devices.present() if device.backend == "opencl"]
    reference, *others = sorted(references, key=lambda device: device.kind != "cpu")
    with gpu.session(backend="cuda") as cuda, gpu.session(reference) as opencl:
        for seed in itertools.count(first_seed, step):
            if time.monotonic() > end:
                return compared, wrong
            batch = Batch(seed)
            expected, found = batch.run(opencl), batch.run(cuda)
            alone = differing = batch.differing(expected, found)
            for other in others if differing else ():
                with gpu.session(other) as session:
                    alone = alone & batch.differing(batch.run(session), found)
            for n in sorted(differing):
                verdict = "CUDA differs" if n in alone else "OpenCL devices differ"
                thread = (expected[n] != found[n]).any(axis=0).argmax()
                told = f"{expected[n, :, thread]} on OpenCL, {found[n, :, thread]} on CUDA"
                print(f"{verdict}, seed {seed}: {batch.expressions[n]}\n    {told}", flush=True)
            compared, wrong = compared + len(batch.expressions), wrong + len(alone)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the first one")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    given = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(given.workers, context) as pool,
    ):
        os.environ.update(SAFERES_CACHE_DIR=cache, POCL_CACHE_DIR=cache)
        seeds = range(given.seed, given.seed + given.workers)
        jobs = [pool.submit(work, seed, given.workers, given.seconds) for seed in seeds]
        compared, wrong = map(sum, zip(*(job.result() for job in jobs), strict=True))
    print(f"{compared:,} expressions, each on {THREADS} inputs: CUDA alone differs on {wrong}.")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
