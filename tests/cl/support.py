import functools
import pkgutil
import sys
import time

import numpy as np
import pyopencl
import pytest

import saferes.cl as cl
from saferes.lifetime.ledger import stats
from tests.support import devices

SOURCE = """
__kernel void add(__global int *x, int n) { x[get_global_id(0)] += n; }
__kernel void copy(__global int *to, __global const int *from) {
    to[get_global_id(0)] = from[get_global_id(0)];
}
"""
N = 256
VALUES = np.arange(N, dtype=np.int32)
NEEDS_SVM = pytest.mark.device_has("real_pointers")
RW = cl.mem_flags.READ_WRITE
COMPLETE = cl.command_execution_status.COMPLETE
SUBMODULES = [
    module.name.removeprefix("pyopencl")
    for module in pkgutil.walk_packages(pyopencl.__path__, "pyopencl.")
    if "._monkeypatch" not in module.name
]


@functools.cache
def context_on(device):
    """One for the whole run: NVIDIA takes a second to make each."""
    if (shared := devices.shared_context(device)) is not None:
        return cl.Context.from_int_ptr(shared.int_ptr)
    return cl.Context([cl.Device.from_int_ptr(device.handle)])


def upload(context, values=VALUES):
    return cl.Buffer(context, RW | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)


def download(queue, memory, count=N):
    host = np.empty(count, np.int32)
    cl.enqueue_copy(queue, host, memory)
    return host


def line():
    return sys._getframe(1).f_lineno


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Ledger:
    def __init__(self):
        self.before = stats()

    @property
    def live(self):
        return dict(stats().live - self.before.live)

    @property
    def created(self):
        return dict(stats().created - self.before.created)

    def __getattr__(self, total):
        return getattr(stats(), total) - getattr(self.before, total)
