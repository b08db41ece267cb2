"""Tuning at the start keeps every trial in a class attribute. The long run after it is steady."""

import sys
from typing import ClassVar

import loopy as lp
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.tools import ImmediateAllocator, MemoryPool

LEAK = "leak" in sys.argv[1:]

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
relax = lp.make_kernel(
    "{[i]: 0 <= i < n}", "out[i] = x[i] - rate * (x[i] - 1)", lang_version=(2018, 2)
).executor(queue.context)


class Trial:
    finished: ClassVar[list] = []

    def __init__(self, rate, start):
        self.rate = np.float32(rate)
        _, (self.output,) = relax(queue, x=start, rate=self.rate)  # leaks, held by finished
        self.error = np.abs(self.output.get() - 1).max()
        if not LEAK:
            del self.output
        Trial.finished.append(self)


def main():
    x = cla.zeros(queue, 65536, np.float32)
    for rate in np.linspace(0.1, 1.9, 40):
        Trial(rate, x)
    best = min(Trial.finished, key=lambda trial: trial.error)
    pool = MemoryPool(ImmediateAllocator(queue))
    for _ in range(1000):
        _, (x,) = relax(queue, x=x, rate=best.rate, allocator=pool)
        queue.finish()
    print(best.rate, x.get()[0])


if __name__ == "__main__":
    main()
