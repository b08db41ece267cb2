"""What `saferes.cuda` adds to raw calls: python -m benchmarks.dropin_cuda [--json FILE]"""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
from cuda.bindings import driver as raw

from saferes.cuda import driver as dropin
from saferes.lifetime.owner import owner

ROUNDS = 31
CALLS = 300
PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry idle(.param .u64 data) { ret; }
\0"""


def checked(result):
    if result[0]:
        raise SystemExit(f"the driver refused a call: {result[0].name}")
    return result[-1]


def cases():
    """Each is a name, a target ratio or None, and one step through either module."""
    kernel = checked(dropin.cuModuleGetFunction(checked(dropin.cuModuleLoadData(PTX)), b"idle"))
    stream = checked(dropin.cuStreamCreate(0))
    device, host = checked(dropin.cuMemAlloc(1024)), np.zeros(256, np.float32)
    argument = np.array([int(device)], np.uint64)
    parameters = np.array([argument.ctypes.data], np.uint64)
    packed = parameters.ctypes.data
    # Yielding keeps the two arrays alive while the steps run.
    yield (
        "launch",
        1.1,
        lambda api: api.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, packed, 0),
    )
    yield "1 KiB upload", None, lambda api: api.cuMemcpyHtoD(device, host, 1024)
    yield "1 KiB download", None, lambda api: api.cuMemcpyDtoH(host, device, 1024)
    yield "allocate and free 1 KiB", None, lambda api: api.cuMemFree(api.cuMemAlloc(1024)[1])
    yield (
        "create and destroy an event",
        None,
        lambda api: api.cuEventDestroy(api.cuEventCreate(0)[1]),
    )


def microseconds(step, api):
    checked(step(api))
    checked(raw.cuCtxSynchronize())
    began = time.perf_counter()
    for _ in range(CALLS):
        step(api)
    return (time.perf_counter() - began) / CALLS * 1e6


def measure(name, target, step):
    times = {raw: [], dropin: []}
    for index in range(ROUNDS):
        for api in (raw, dropin) if index % 2 else (dropin, raw):
            times[api].append(microseconds(step, api))
    ratios = [ours / theirs for ours, theirs in zip(times[dropin], times[raw], strict=True)]
    return {
        "name": name,
        "raw_us": statistics.median(times[raw]),
        "saferes_us": statistics.median(times[dropin]),
        "ratio": statistics.median(ratios),
        "target": target,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    try:
        checked(raw.cuInit(0))
    except RuntimeError as error:
        raise SystemExit(f"this benchmark needs an NVIDIA GPU and its driver: {error}") from None
    device = checked(raw.cuDeviceGetName(256, 0)).partition(b"\0")[0].decode()
    with owner():
        checked(dropin.cuCtxSetCurrent(checked(dropin.cuDevicePrimaryCtxRetain(0))))
        rows = [measure(*case) for case in cases()]
    print(
        f"{device}\n\n| Call | Raw, µs | saferes, µs | Ratio | Target |\n|---|---:|---:|---:|---:|"
    )
    for row in rows:
        figures = " | ".join(f"{row[key]:.2f}" for key in ("raw_us", "saferes_us", "ratio"))
        print(f"| {row['name']} | {figures} | {row['target'] or ''} |")
    if options.json:
        options.json.write_text(json.dumps({"device": device, "results": rows}, indent=2))


if __name__ == "__main__":
    main()
