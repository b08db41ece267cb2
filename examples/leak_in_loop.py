"""My allocations are inside a long loop, and the checker only speaks at exit.

`gpu.watch` speaks during the loop, long before the end of the session hides the evidence.
"""

import collections

import numpy as np

from saferes import gpu


def train(s, steps, snapshots):
    weights = s.zeros(4096, np.float32)
    for step in gpu.watch(range(steps)):
        weights.fill(step)
        if step % 10 == 0:
            snapshot = s.empty(weights.shape, weights.dtype)
            snapshot.copy_from(weights)
            snapshots.append(snapshot)
    return snapshots[-1].download()[0]


def main():
    with gpu.session() as s:
        try:
            train(s, 1_000_000, snapshots=[])
        except gpu.LeakError as error:
            print(f"LeakError: {error}\n")

        last = train(s, 2000, snapshots=collections.deque(maxlen=3))
        print(f"With only the last three kept: no leak, and the newest is of step {last:.0f}.")


if __name__ == "__main__":
    main()
