"""Forked workers note the calculator of each data set in a mutable default argument."""

import multiprocessing
import sys

import numpy as np

LEAK = "leak" in sys.argv[1:]


def simulate(model, points, curves=[]):  # noqa: B006
    from sasmodels.data import empty_data1D
    from sasmodels.direct_model import DirectModel

    curve = DirectModel(empty_data1D(np.logspace(-3, -1, points)), model)
    intensity = curve(radius=40)  # leaks, held by simulate
    curves.append(curve)
    return intensity


def work(first):
    # OpenCL does not survive a fork, so only the workers load it.
    from sasmodels.core import load_model

    model = load_model("sphere", dtype="single", platform="ocl")
    for points in range(first, first + 60):
        intensity = simulate(model, points) if LEAK else simulate(model, points, [])
    print(type(model).__name__, intensity[0])


def main():
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=work, args=(first,)) for first in (1000, 2000)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
