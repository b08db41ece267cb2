"""The cost of `saferes.cl`: python -m benchmarks.dropin_cl [--device NAME] [--json FILE]"""

import argparse
import importlib
import json
import statistics
import time
from pathlib import Path

import numpy as np
import pyopencl

import saferes.cl
from saferes.lifetime.owner import owner

TARGET = 1.35
CALLS = 100
MOST_ROUNDS = 401
SECONDS_PER_CASE = 1.2
SOURCE = """
__kernel void scale(__global float *y, __global const float *x, float a, int n) {
    if (get_global_id(0) < n) y[get_global_id(0)] = a * x[get_global_id(0)];
}
__kernel void copy(__global float *y, __global const float *x) { y[0] = x[0]; }
"""


def cases(cl, queue):
    """The same steps through either module, by name, each with its target ratio or None."""
    context, flags = queue.context, cl.mem_flags.READ_WRITE
    program = cl.Program(context, SOURCE).build()
    names = "copy", "copy", "scale", "scale"
    copy, preset, scale, typed = (cl.Kernel(program, name) for name in names)
    typed.set_scalar_arg_dtypes([None, None, np.float32, np.int32])
    host = np.ones(256, np.float32)
    x, y = (cl.Buffer(context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=host) for _ in "xy")
    a, n = np.float32(2), np.int32(256)
    arrays, tools = (importlib.import_module(f"{cl.__name__}.{n}") for n in ("array", "tools"))
    array = arrays.to_device(queue, host)
    pooled = arrays.to_device(queue, host, tools.MemoryPool(tools.ImmediateAllocator(queue)))

    def in_two_steps():
        preset.set_args(y, x)
        cl.enqueue_nd_range_kernel(queue, preset, (1,), None)

    return {
        "kernel call, 2 buffers": (TARGET, lambda: copy(queue, (1,), None, y, x)),
        "kernel call, NumPy scalars": (TARGET, lambda: scale(queue, (256,), None, y, x, a, n)),
        "kernel call, declared scalars": (TARGET, lambda: typed(queue, (256,), None, y, x, 2, 256)),
        "set_args, then enqueue": (TARGET, in_two_steps),
        "1 KiB upload": (TARGET, lambda: cl.enqueue_copy(queue, x, host)),
        "1 KiB download": (TARGET, lambda: cl.enqueue_copy(queue, host, x)),
        "1 KiB device copy": (TARGET, lambda: cl.enqueue_copy(queue, y, x)),
        "1 KiB upload, not blocking": (
            TARGET,
            lambda: cl.enqueue_copy(queue, x, host, is_blocking=False),
        ),
        "make and drop a buffer": (None, lambda: cl.Buffer(context, flags, 1024)),
        "array + array": (None, lambda: array + array),
        "the same, from a pool": (None, lambda: pooled + pooled),
    }


def microseconds(name, step, queue):
    """The time for one call, with its share of the wait for them all."""
    began = time.perf_counter()
    if "not blocking" in name:  # pyopencl would wait for each event that is dropped.
        events = [step() for _ in range(CALLS)]
        queue.finish()
        del events
    else:
        for _ in range(CALLS):
            step()
        queue.finish()
    return (time.perf_counter() - began) / CALLS * 1e6


def measure(name, sides):
    times = [], []
    for queue, steps in sides:
        steps[name][1]()
        queue.finish()
    deadline = time.monotonic() + SECONDS_PER_CASE
    for index in range(MOST_ROUNDS):
        for side in (0, 1) if index % 2 else (1, 0):
            queue, steps = sides[side]
            times[side].append(microseconds(name, steps[name][1], queue))
        if time.monotonic() > deadline:
            break
    return {
        "name": name,
        "raw_us": statistics.median(times[0]),
        "saferes_us": statistics.median(times[1]),
        "ratio": statistics.median(ours / theirs for theirs, ours in zip(*times, strict=True)),
        "target": sides[0][1][name][0],
    }


def choose_device(name):
    devices = [device for platform in pyopencl.get_platforms() for device in platform.get_devices()]
    for device in sorted(devices, key=lambda device: device.type != pyopencl.device_type.GPU):
        if name.lower() in f"{device.name} {device.platform.name}".lower():
            return device
    raise SystemExit(f"no OpenCL device matches {name!r}: {[device.name for device in devices]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="", metavar="NAME", help="part of its name")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    device = choose_device(options.device)
    context = pyopencl.Context([device])
    with owner():
        queues = {cl: cl.CommandQueue(context) for cl in (pyopencl, saferes.cl)}
        sides = [(queue, cases(cl, queue)) for cl, queue in queues.items()]
        rows = [measure(name, sides) for name in sides[0][1]]
    print(f"{device.name}\n\n| Call | pyopencl, µs | saferes.cl, µs | Ratio | Target |")
    print("|---|---:|---:|---:|---:|")
    for row in rows:
        figures = " | ".join(f"{row[key]:.2f}" for key in ("raw_us", "saferes_us", "ratio"))
        print(f"| {row['name']} | {figures} | {row['target'] or ''} |")
    if options.json:
        options.json.write_text(json.dumps({"device": device.name, "results": rows}, indent=2))


if __name__ == "__main__":
    main()
