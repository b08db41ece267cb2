"""The device code of the state machine. Its arithmetic is in whole numbers, and so exact."""

import numpy as np
from numpy.typing import NDArray

from saferes import gpu
from tests.model.ownership import UNKNOWN

BLOCK = 2  # One size, because PoCL compiles a kernel again for each.
MAX_THREADS = 256


@gpu.struct
class Chain:
    n: gpu.i32 = gpu.length_of("cells")
    cells: NDArray[np.uint32]
    rest: "Chain | None" = None


@gpu.struct
class Link:
    target: gpu.Buffer[np.uint32]


_EVERYWHERE = """
// Zero, but late, so that work on another stream can overtake this if nothing orders them.
int late_zero(uint spin) {
    uint h = spin;
    for (uint k = 0; k < spin; k++) h = h * h + k;
    return (int)(h & (spin >> 31));
}
__kernel void scale(__global const uint *x, __global uint *y, uint a, uint spin) {
    int i = get_global_id(0) + late_zero(spin);
    y[i] = 3 * x[i] + a;
}
__kernel void walk(__global const Chain *chain, __global uint *y, uint a, uint spin) {
    int i = get_global_id(0) + late_zero(spin);
    uint sum = 0;
    for (__global const Chain *node = chain; node; node = SR_PTR(node->rest)) {
        if (i < node->n) {
            SR_PTR(node->cells)[i] += a;
            sum += SR_PTR(node->cells)[i];
        }
    }
    y[i] = sum;
}
"""
_WITH_REAL_POINTERS = """
__kernel void poke(__global const Link *link, __global const uint *x, uint a, uint spin) {
    int i = get_global_id(0) + late_zero(spin);
    SR_PTR(link->target)[i] = 3 * x[i] + a;
}
"""


def compile_in(session):
    if session.device.real_pointers:
        return session.program(_EVERYWHERE + _WITH_REAL_POINTERS, structs=[Chain, Link])
    return session.program(_EVERYWHERE, structs=[Chain])


def _wrapped(result, *inputs):
    known = np.logical_and.reduce([cells != UNKNOWN for cells in inputs])
    return np.where(known, result % 2**32, UNKNOWN)


def scale(x, y, a, threads):
    y[:threads] = _wrapped(3 * x[:threads] + a, x[:threads])


def walk(nodes, y, a, threads):
    total = np.zeros(threads, np.int64)
    for node in nodes:
        cells = node[:threads]
        cells[:] = _wrapped(cells + a, cells)
        part = total[: len(cells)]
        part[:] = _wrapped(part + cells, part, cells)
    y[:threads] = total
