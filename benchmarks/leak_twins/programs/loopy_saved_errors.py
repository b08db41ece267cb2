"""Rejected batches are noted as exceptions, whose frames still have the device arrays."""

import sys

import loopy as lp
import numpy as np
import pyopencl as cl
import pyopencl.array as cla

LEAK = "leak" in sys.argv[1:]

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
calibrate = lp.make_kernel(
    "{[i]: 0 <= i < n}", "out[i] = gain[i] * raw[i]", lang_version=(2018, 2)
).executor(queue.context)
gain = cla.to_device(queue, np.full(20000, 2, np.float32))
raw = cla.empty_like(gain)
rejected = []


def process(readings):
    raw.set(readings)
    _, (calibrated,) = calibrate(queue, gain=gain, raw=raw)  # leaks, held by rejected
    mean = calibrated.get().mean()
    if not np.isfinite(mean):
        raise ValueError("a sensor dropped out")
    return mean


rng = np.random.default_rng(0)
for number in range(300):
    readings = rng.random(20000, np.float32)
    if rng.random() < 0.2:
        readings[number] = np.nan
    try:
        process(readings)
    except ValueError as error:
        rejected.append((number, error if LEAK else str(error)))
print(len(rejected), "batches were rejected")
