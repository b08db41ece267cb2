"""Filter batches of a signal on two streams: python examples/pipeline.py [--batches N]

Each stream has its own pinned and device buffers, and takes every other batch. While one filters,
the other copies, and the host prepares the next batch.
"""

import argparse
import itertools
import sys
import time
from collections import deque

import numpy as np

from saferes import gpu

SOURCE = """
__kernel void fir(__global float *y, __global const float *x, __global const float *taps, int n) {
    int i = get_global_id(0);
    float sum = 0;
    for (int k = 0; k < n && k <= i; k++)
        sum += taps[k] * x[i - k];
    y[i] = sum;
}"""


class Slot:
    """What one batch needs on its way through the device."""

    def __init__(self, scope, length):
        self.stream = scope.stream()
        self.host = scope.pinned(length, np.float32)
        self.x, self.y = scope.empty(length, np.float32), scope.empty(length, np.float32)

    def start(self, fir, taps, batch):
        """Nothing here waits for the device."""
        self.host.array[:] = batch
        self.x.upload(self.host, stream=self.stream, wait=False)
        # Both streams only read `taps`, so it does not make one wait for the other.
        fir(self.y, self.x, taps, len(taps), threads=len(batch), stream=self.stream)
        self.y.download(self.host, stream=self.stream, wait=False)

    def result(self):
        return self.host.array.copy()  # `.array` waits for this buffer's copies, and no others.


def filtered(fir, taps, slots, batches):
    """Yields each batch's result in order, with one batch in flight for each slot."""
    busy = deque()
    for slot, batch in zip(itertools.cycle(slots), batches):
        if len(busy) == len(slots):
            yield busy.popleft().result()
        slot.start(fir, taps, batch)
        busy.append(slot)
    yield from (slot.result() for slot in busy)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("--batches", type=int, default=16, metavar="N")
    parser.add_argument("--length", type=int, default=1 << 18, help="samples in a batch")
    parser.add_argument("--taps", type=int, default=32, help="more of them take more compute")
    options = parser.parse_args()
    if min(options.batches, options.length, options.taps) < 1:
        parser.error("--batches, --length and --taps must be at least 1")
    random = np.random.default_rng(0)
    batches = random.standard_normal((options.batches, options.length), np.float32)
    weights = (random.standard_normal(options.taps) / options.taps**0.5).astype(np.float32)
    expected = [np.convolve(batch, weights)[: options.length] for batch in batches]

    with gpu.session() as s:
        print(f"{options.batches} batches of {options.length:,} samples on {s.device}")
        fir, taps = s.kernel(SOURCE), s.upload(weights)
        slots = [Slot(s, options.length) for _ in range(2)]
        list(filtered(fir, taps, slots, batches))  # Keeps first-use costs out of the times.
        for label, used in (("one stream", slots[:1]), ("two streams", slots)):
            began = time.perf_counter()
            results = list(filtered(fir, taps, used, batches))
            seconds = time.perf_counter() - began
            if not np.allclose(results, expected, atol=1e-3):
                sys.exit("the result differs from NumPy's")
            print(f"{label:>11}: {seconds * 1e3:8,.1f} ms, agrees with NumPy")


if __name__ == "__main__":
    main()
