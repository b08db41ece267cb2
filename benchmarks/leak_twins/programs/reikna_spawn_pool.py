"""Pool workers average the last few frames, from a history that is sliced but never trimmed."""

import multiprocessing
import sys
from collections import deque

import numpy as np
from reikna import cluda
from reikna.algorithms import Reduce, predicate_sum

LEAK = "leak" in sys.argv[1:]
PIXELS, WINDOW = 32768, 4

state = {}
recent_frames = [] if LEAK else deque(maxlen=WINDOW)


def start_worker():
    thread = state["thread"] = cluda.ocl_api().Thread.create()
    state["sum"] = Reduce(np.empty(PIXELS, np.float32), predicate_sum(np.float32)).compile(thread)
    state["total"] = thread.empty_like(state["sum"].parameter.output)


def brightness(frame):
    state["sum"](state["total"], frame)
    return float(state["total"].get())


def moving_average(seed):
    pixels = np.random.default_rng(seed).random(PIXELS, np.float32)
    recent_frames.append(state["thread"].to_device(pixels))  # leaks, held by recent_frames
    return np.mean([brightness(frame) for frame in list(recent_frames)[-WINDOW:]])


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(2, start_worker) as pool:
        print(len(pool.map(moving_average, range(160), chunksize=10)), "frames")
