"""Each client gets a thread with a median filter, and nothing stops it when the client leaves."""

import queue
import sys
import threading

import numpy as np
import pyopencl as cl
from silx.opencl.medfilt import MedianFilter2D

LEAK = "leak" in sys.argv[1:]
SHAPE = (64, 64)

context = cl.create_some_context(interactive=False)


def serve_client(requests, replies):
    despeckler = MedianFilter2D(SHAPE, ctx=context)  # leaks, held by despeckler
    while (image := requests.get()) is not None:
        replies.put(despeckler.medfilt2d(image))


def visit(rng):
    requests, replies = queue.Queue(), queue.Queue()
    thread = threading.Thread(target=serve_client, args=(requests, replies), daemon=True)
    thread.start()
    for _ in range(3):
        requests.put(rng.random(SHAPE, np.float32))
        filtered = replies.get(timeout=120)
    if not LEAK:
        requests.put(None)
        thread.join()
    return filtered.mean()


rng = np.random.default_rng(0)
print(np.mean([visit(rng) for _ in range(16)]))
