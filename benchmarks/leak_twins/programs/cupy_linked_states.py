"""Each state of a descent points to the one before, so the newest keeps a long chain of them."""

import sys
from dataclasses import dataclass

import cupy as cp

LEAK = "leak" in sys.argv[1:]


@dataclass(slots=True, eq=False)
class State:
    position: cp.ndarray
    previous: "State | None" = None


def advance(state, target):
    momentum = state.position - state.previous.position if state.previous else 0
    step = 0.5 * momentum - 0.01 * (state.position - target)
    position = state.position + step  # leaks, held by previous
    if not LEAK:
        state.previous = None
    return State(position, state)


# Fill the pool, so that the loop never waits for the driver.
warm_up = [cp.empty(2048, cp.float32) for _ in range(200)]
del warm_up

target = cp.arange(2048, dtype=cp.float32)
state = State(cp.zeros_like(target))
for _ in range(1000):
    state = advance(state, target)
print(float(cp.abs(state.position - target).max()))
