"""The work that every contender does, and its right answers.

The kernel is one small block, so that the host's cost is what shows. Every launch adds to a running
total, which proves afterwards that each timed launch ran, in order, on the right memory.
"""

import contextlib
import functools

import numpy as np

from benchmarks.harness import Loop

THREADS = 256
LENGTH = 16_384  # Of a temporary: 64 KiB of float32.
NBYTES = 4 * LENGTH
PER_FRAME = range(50)  # The allocations of one step of the `empty` work.
FACTOR = 2.0
X = np.arange(THREADS, dtype=np.float32)
NO_TOTAL = np.zeros(THREADS, np.uint32)

OPENCL_SOURCE = """
__kernel void advance(__global float *y, __global const float *x, __global uint *total, float a) {
    int i = get_global_id(0);
    y[i] = a * x[i] + 1;
    total[i] += (uint)y[i];
}"""
CUDA_SOURCE = """
extern "C" __global__ void advance(float *y, const float *x, unsigned *total, float a) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = a * x[i] + 1;
    total[i] += (unsigned)y[i];
}"""


class Contender:
    """One library on one device. A method named after a work takes a stack and gives a `Loop`.

    That stack ends with the row, and the constructor's with the device's last row.
    """

    version = ""

    def __init__(self, device, stack: contextlib.ExitStack, transfer_bytes: int):
        self.transfer_bytes = transfer_bytes
        self.open(device, stack)

    @property
    def payload(self):
        return _payload(self.transfer_bytes)

    def transfers(self, copy, result):
        def run(count):
            for _ in range(count):
                copy()

        return Loop(run, result, lambda _: self.payload)


@functools.cache
def _payload(nbytes):
    return np.arange(1, nbytes // 4 + 1, dtype=np.int32)


def launches(run, total, chained):
    """Each step of `run` is `chained` launches, each reading the one before."""
    y, added = X, 0
    for _ in range(chained):
        y = FACTOR * y + 1
        added += y.astype(np.uint64)
    return Loop(run, total, lambda done: (added * done).astype(np.uint32))


def allocations(run):
    """`run` gives the size of the last buffer that it made."""
    return Loop(run, lambda: run(1), lambda _: NBYTES)
