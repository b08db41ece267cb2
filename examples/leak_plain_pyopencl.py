"""A pyopencl program that knows nothing of saferes, and keeps every frame unless told --mended.

saferes run --html report.html examples/leak_plain_pyopencl.py
"""

import sys

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
frame = cla.zeros(queue, 65536, np.float32)
history = []
for _ in range(300):
    frame = frame + 1
    history.append(frame)
    if "--mended" in sys.argv:
        del history[:-2]
print("last frame:", frame.get()[0])
