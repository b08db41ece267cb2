"""Long campaigns of a state machine: python -m tests.model --steps 100000 --jobs 12"""

import argparse
import concurrent.futures
import contextlib
import multiprocessing
import random
import sys
import tempfile
import time

from tests.model import machine
from tests.model.campaign import run_job
from tests.support import oclgrind
from tests.witness import opencl as opencl_witness


def describe(tally, seconds):
    refused = sum(count for (_, outcome), count in tally.outcomes.items() if outcome == "refused")
    acted = sum(count for (_, outcome), count in tally.outcomes.items() if outcome != "idle")
    return (
        f"{tally.steps:,} steps in {tally.sessions.total():,} sessions and {seconds:.1f} s; "
        f"with nested ones {acted:,} actions, {refused:,} of them rightly refused"
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.model", description=__doc__)
    parser.add_argument("--steps", type=int, required=True, help="over all jobs")
    parser.add_argument("--machine", choices=("general", "streams"), default="general")
    parser.add_argument("--device", help="part of its name")
    parser.add_argument("--backend", choices=("cuda", "opencl"))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--shrink", action="store_true", help="look for a shorter failing run")
    given = parser.parse_args()
    if given.steps < 1 or given.jobs < 1:
        parser.error("--steps and --jobs must be at least 1")
    if given.shrink and given.machine == "streams":
        parser.error("--shrink is for the general machine")
    print(f"seed {given.seed}", flush=True)
    start, total, failures = time.monotonic(), machine.Tally(), 0
    with tempfile.TemporaryDirectory() as folder:
        if given.backend != "cuda":
            oclgrind.register(folder)
            with contextlib.suppress(opencl_witness.NoCompilerError):  # CUDA can do without.
                opencl_witness.install()
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(given.jobs, context) as pool:
            shared = (given.machine, given.device, given.backend, given.steps / given.jobs)
            jobs = [
                pool.submit(run_job, *shared, f"{given.seed} {number}", given.shrink)
                for number in range(given.jobs)
            ]
            for job in concurrent.futures.as_completed(jobs):
                device, tally, failure = job.result()
                total.add(tally)
                if failure:
                    failures += 1
                    print(failure, flush=True)
            # Before the workers exit, which a driver can hold up.
            summary = describe(total, time.monotonic() - start)
            print(f"{device}: {summary}; {failures} of {given.jobs} jobs failed", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
