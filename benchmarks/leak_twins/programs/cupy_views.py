"""A simulation records one row of each step, as a view that keeps the whole grid."""

import sys

import cupy as cp

LEAK = "leak" in sys.argv[1:]

grid = cp.zeros((256, 256), cp.float32)
grid[128, 128] = 1000
profiles = []
for step in range(300):
    around = sum(cp.roll(grid, shift, axis) for shift in (-1, 1) for axis in (0, 1))
    grid = 0.2 * (grid + around)  # leaks, held by profiles
    if step % 5 == 0:
        profiles.append(grid[128] if LEAK else cp.asnumpy(grid[128]))
print(len(profiles), float(profiles[-1].max()))
