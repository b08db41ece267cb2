"""A smoother keeps a large snapshot for every epoch, though it can only undo the last one."""

import sys

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from silx.opencl.convolution import Convolution

LEAK = "leak" in sys.argv[1:]
SHAPE = (512, 512)


class Smoother:
    def __init__(self, image):
        context = cl.create_some_context(interactive=False)
        taps = np.array([0.25, 0.5, 0.25], np.float32)
        self.blur = Convolution(SHAPE, taps, ctx=context, extra_options={"dont_use_textures": True})
        self.image = cla.to_device(self.blur.queue, image)
        self.undo_stack = []

    def checkpoint(self):
        if not LEAK:
            self.undo_stack.clear()
        self.undo_stack.append(self.image.copy())  # leaks, held by undo_stack

    def step(self):
        smoother = cla.empty_like(self.image)
        self.blur(self.image, output=smoother)
        self.image = smoother


smoother = Smoother(np.random.default_rng(0).random(SHAPE, np.float32))
for epoch in range(6):
    smoother.checkpoint()
    for _ in range(25):
        smoother.step()
    previews = [smoother.image * gain for gain in np.linspace(0.5, 2, 12, dtype=np.float32)]
    print(epoch, max(preview.get().std() for preview in previews))
    del previews
