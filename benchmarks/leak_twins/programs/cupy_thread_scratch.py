"""Each request has a new thread, and scratch space is kept under the thread's name."""

import sys
import threading

import cupy as cp
import numpy as np

LEAK = "leak" in sys.argv[1:]
SAMPLES = 1 << 17

scratch_by_thread = {}
per_thread = threading.local()
powers = []


def scratch():
    spaces = scratch_by_thread if LEAK else vars(per_thread)
    name = threading.current_thread().name
    if name not in spaces:
        spaces[name] = cp.empty(SAMPLES, cp.float32)  # leaks, held by scratch_by_thread
    return spaces[name]


def handle(samples):
    cp.square(cp.asarray(samples), out=scratch())
    powers.append(float(scratch().mean()))


rng = np.random.default_rng(0)
for _ in range(20):
    requests = [rng.random(SAMPLES, np.float32) for _ in range(3)]
    threads = [threading.Thread(target=handle, args=(samples,)) for samples in requests]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
assert len(powers) == 60
print(np.mean(powers))
