"""A cache on a method has `self` in its keys, and so keeps every instance."""

import functools
import sys

import cupy as cp
import numpy as np

LEAK = "leak" in sys.argv[1:]


def upload(counts):
    return cp.asarray(counts, dtype=cp.float32)


class Exposure:
    def __init__(self, counts, dark):
        self.pixels = cp.maximum(upload(counts) - dark, 0)  # leaks, held by background

    def background(self):
        return float(self.pixels.mean())

    if LEAK:
        background = property(functools.cache(background))
    else:
        background = functools.cached_property(background)

    def stars(self):
        return int((self.pixels > 1.3 * self.background).sum())


def main():
    rng = np.random.default_rng(0)
    dark = upload(rng.poisson(5, (256, 256)))
    print(sum(Exposure(rng.poisson(100, (256, 256)), dark).stars() for _ in range(80)))


if __name__ == "__main__":
    main()
