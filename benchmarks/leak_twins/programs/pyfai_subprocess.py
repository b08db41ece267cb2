"""A launcher runs a reduction as a subprocess, in which each scan subscribes and never leaves."""

import subprocess
import sys

import numpy as np

LEAK = "leak" in sys.argv[1:]
SHAPE = (192, 192)
METHOD = ("no", "csr", "opencl")

mask_listeners = []


class Scan:
    def __init__(self, distance):
        import pyFAI

        detector = {"pixel1": 1e-4, "pixel2": 1e-4, "max_shape": SHAPE}
        geometry = {"dist": distance, "wavelength": 1e-10, "poni1": 0.01, "poni2": 0.01}
        self.ai = pyFAI.load({"detector": "Detector", "detector_config": detector, **geometry})
        mask_listeners.append(self.on_new_mask)

    def on_new_mask(self, mask):
        self.ai.detector.mask = mask

    def reduce(self, frame):
        return self.ai.integrate1d(frame, 100, method=METHOD)  # leaks, held by mask_listeners

    def close(self):
        if not LEAK:
            mask_listeners.remove(self.on_new_mask)


def reduce_scans():
    rng = np.random.default_rng(0)
    for number in range(8):
        scan = Scan(0.1 + number / 100)
        patterns = [scan.reduce(rng.random(SHAPE, np.float32)) for _ in range(5)]
        scan.close()
    print(patterns[-1].method)


if __name__ == "__main__":
    if "--reduce" in sys.argv:
        reduce_scans()
    else:
        subprocess.run([sys.executable, __file__, "--reduce", *sys.argv[1:]], check=True)
