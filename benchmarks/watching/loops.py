"""A program that runs one loop in turns: python loops.py NAME. It knows nothing of saferes.

For each number on its input it does that many rounds, and prints the seconds that they took, its
resident memory, and what the loop has computed so far.
"""

import functools
import os
import sys
import time

import numpy as np


def pytorch_training(width=768, tokens=256):
    import torch

    torch.manual_seed(0)
    block = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
    model = torch.nn.TransformerEncoder(block, 4).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    x = torch.randn(32, tokens, width, device="cuda")

    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step, lambda: int(next(model.parameters()).isfinite().all())


def pytorch_tiny_training():
    """The device waits for the host, so every microsecond there shows."""
    return pytorch_training(width=256, tokens=64)


def pytorch_allocations():
    import torch

    return lambda: torch.empty(16, device="cuda"), lambda: 0


def cupy_loop():
    import cupy

    state = [cupy.zeros(1 << 16, np.float32), cupy.ones(1 << 16, np.float32)]

    def step():
        state[0] = state[0] * 0.5 + state[1]

    return step, lambda: float(state[0].sum())


def cupy_allocations():
    import cupy

    return lambda: cupy.empty(16, np.float32), lambda: 0


@functools.cache  # On Intel's runtime, a queue does not keep it.
def _context():
    import pyopencl as cl

    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    wanted = os.environ.get("SAFERES_DEVICE", "")
    return cl.Context([d for d in devices if wanted in d.name][:1])


def _queue():
    import pyopencl as cl

    return cl.CommandQueue(_context())


def pyopencl_loop():
    import pyopencl.array as cla

    queue = _queue()
    state = [cla.zeros(queue, 1 << 16, np.float32), cla.zeros(queue, 1 << 16, np.float32) + 1]

    def step():
        state[0] = state[0] * np.float32(0.5) + state[1]
        queue.finish()

    return step, lambda: float(state[0].get().sum())


def pyopencl_launches():
    import pyopencl as cl

    queue, total = _queue(), np.zeros(64, np.int32)
    source = "__kernel void k(__global int *x) { x[get_global_id(0)] += 1; }"
    kernel = cl.Program(queue.context, source).build().k
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=total)

    def step():
        for _ in range(100):
            kernel(queue, total.shape, None, buffer)
        cl.enqueue_copy(queue, total, buffer)

    return step, lambda: int(total[0])


def pyopencl_allocations():
    import pyopencl as cl

    context = _context()
    return lambda: cl.Buffer(context, cl.mem_flags.READ_WRITE, 64), lambda: 0


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


if __name__ == "__main__":
    step, result = globals()[sys.argv[1]]()
    for line in sys.stdin:
        began = time.perf_counter()
        for _ in range(int(line)):
            step()
        value = result()
        print(time.perf_counter() - began, resident_bytes(), value, flush=True)
