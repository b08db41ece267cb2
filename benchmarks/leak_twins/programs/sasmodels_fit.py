"""A fit caches its kernels under the identity of a q array, and slices a new one each time."""

import sys

import numpy as np
from sasmodels.core import load_model
from sasmodels.direct_model import call_kernel

LEAK = "leak" in sys.argv[1:]


class Fit:
    def __init__(self):
        self.model = load_model("sphere", dtype="single", platform="ocl")
        self.q = np.logspace(-3, -0.5, 300)
        self.kernels = {}

    def theory(self, start, radius):
        q = self.q[start:]
        key = id(q) if LEAK else start
        if key not in self.kernels:
            self.kernels[key] = q, self.model.make_kernel([q])  # leaks, held by kernels
        return call_kernel(self.kernels[key][1], {"radius": radius})

    def best_radius(self, start):
        measured = self.theory(start, 60)
        radii = np.linspace(20, 100, 81)
        return min(radii, key=lambda r: np.sum((self.theory(start, r) - measured) ** 2))


fit = Fit()
print(type(fit.model).__name__, [fit.best_radius(start) for start in (0, 10, 20, 40)])
