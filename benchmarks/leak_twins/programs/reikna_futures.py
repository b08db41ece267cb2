"""Finished futures are kept for a progress count, and each still has its result on the device."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
from reikna import cluda
from reikna.algorithms import Transpose

LEAK = "leak" in sys.argv[1:]
TILE = np.ones((128, 256), np.float32)

context = cl.create_some_context(interactive=False)
worker = threading.local()
compiling = threading.Lock()
submitted = []


def start_worker():
    with compiling:
        worker.thread = cluda.ocl_api().Thread(context)
        worker.transpose = Transpose(TILE).compile(worker.thread)


def rotate(number):
    tile = worker.thread.to_device(TILE * number)
    rotated = worker.thread.array(TILE.T.shape, np.float32)  # leaks, held by submitted
    worker.transpose(rotated, tile)
    worker.thread.synchronize()
    return rotated


def main():
    total = 0.0
    with ThreadPoolExecutor(2, initializer=start_worker) as executor:
        for _ in range(15):
            if not LEAK:
                submitted[:] = [future for future in submitted if not future.done()]
            row = [executor.submit(rotate, column) for column in range(8)]
            submitted.extend(row)
            total += sum(future.result().get()[0, 0] for future in row)
    print(total, sum(not future.done() for future in submitted), "pending")


if __name__ == "__main__":
    main()
