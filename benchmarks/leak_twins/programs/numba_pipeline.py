"""A pipeline keeps each chunk alive while its stream works, and forgets to let go afterwards."""

import sys

import numpy as np
from numba import cuda

LEAK = "leak" in sys.argv[1:]
THREADS, BLOCKS = 256, 256


@cuda.jit
def accumulate(total, chunk):
    i = cuda.grid(1)
    if i < chunk.size:
        total[i] += chunk[i]


class Pipeline:
    def __init__(self):
        self.stream = cuda.stream()
        self.total = cuda.to_device(np.zeros(THREADS * BLOCKS, np.float32))
        self.in_flight = []

    def push(self, samples):
        chunk = cuda.to_device(samples, stream=self.stream)  # leaks, held by in_flight
        accumulate[BLOCKS, THREADS, self.stream](self.total, chunk)
        self.in_flight.append(chunk)

    def flush(self):
        self.stream.synchronize()
        if not LEAK:
            self.in_flight.clear()  # Numba frees these later, several at a time.


rng = np.random.default_rng(0)
pipeline = Pipeline()
for _ in range(25):
    for _ in range(7):
        pipeline.push(rng.random(THREADS * BLOCKS, np.float32))
    pipeline.flush()
print(pipeline.total.copy_to_host().mean())
