"""A pipeline keeps each chunk alive while its stream works, and forgets to let go afterwards."""

import sys

import numpy as np
from numba import cuda

LEAK = "leak" in sys.argv[1:]
SAMPLES = 1 << 16


class Pipeline:
    def __init__(self):
        self.stream = cuda.stream()
        self.latest = cuda.to_device(np.zeros(SAMPLES, np.float32))
        self.in_flight = []

    def push(self, samples):
        chunk = cuda.to_device(samples, stream=self.stream)  # leaks, held by in_flight
        self.latest.copy_to_device(chunk, stream=self.stream)
        self.in_flight.append(chunk)

    def flush(self):
        self.stream.synchronize()
        if not LEAK:
            self.in_flight.clear()  # Numba frees these later, several at a time.


rng = np.random.default_rng(0)
pipeline = Pipeline()
for _ in range(25):
    for _ in range(7):
        pipeline.push(rng.random(SAMPLES, np.float32))
    pipeline.flush()
print(pipeline.latest.copy_to_host().mean())
