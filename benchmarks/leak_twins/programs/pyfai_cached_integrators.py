"""Integrators are cached by a motor's position, which never reads back quite the same."""

import functools
import sys

import numpy as np
from pyFAI.detectors import Detector
from pyFAI.integrator.azimuthal import AzimuthalIntegrator

LEAK = "leak" in sys.argv[1:]
SHAPE = (256, 256)
METHOD = ("no", "csr", "opencl")


@functools.cache
def integrator_at(distance):
    detector = Detector(1e-4, 1e-4, max_shape=SHAPE)
    return AzimuthalIntegrator(distance, 0.01, 0.01, detector=detector, wavelength=1e-10)


def reduce_frame(frame, distance):
    integrator = integrator_at(distance if LEAK else round(distance, 3))
    return integrator.integrate1d(frame, 200, method=METHOD)  # leaks, held by integrator_at


def main():
    rng = np.random.default_rng(0)
    for position in [0.1, 0.2] * 5:
        frame = rng.poisson(100, SHAPE).astype(np.float32)
        pattern = reduce_frame(frame, position + rng.normal(0, 1e-6))
    print(pattern.method, pattern.intensity.mean())


if __name__ == "__main__":
    main()
