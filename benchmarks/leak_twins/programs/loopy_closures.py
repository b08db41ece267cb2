"""A solver defers its log lines as closures, and each closure keeps the field of its time step.

The holder is a local of `main`, so the growth lasts for the whole run but ends with it.
"""

import sys

import loopy as lp
import numpy as np
import pyopencl as cl
import pyopencl.array as cla

LEAK = "leak" in sys.argv[1:]


def log_line(step, field):
    if LEAK:
        return lambda: f"step {step}: peak {field.get().max():.3f}"
    peak = field.get().max()
    return lambda: f"step {step}: peak {peak:.3f}"


def main():
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    diffuse = lp.make_kernel(
        "{[i]: 0 <= i < 16384}",
        "out[i] = 0.5 * u[i] + 0.25 * (u[(i + 1) % 16384] + u[(i + 16383) % 16384])",
        [lp.GlobalArg("u,out", np.float32, shape=(16384,))],
        lang_version=(2018, 2),
    ).executor(queue.context)
    field = cla.to_device(queue, np.random.default_rng(0).random(16384, np.float32))
    deferred = []
    for step in range(600):
        _, (field,) = diffuse(queue, u=field)  # leaks, held by deferred
        queue.finish()
        if step % 4 == 0:
            deferred.append(log_line(step, field))
    print(deferred[-1]())


if __name__ == "__main__":
    main()
