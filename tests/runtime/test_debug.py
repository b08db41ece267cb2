import itertools

import numpy as np
import pytest

from saferes import gpu
from tests.runtime.kernels import COPY

POKE = "__kernel void poke(__global float *x, int at) { x[at] = 1; }"


@pytest.fixture
def s(device):
    with gpu.session(device, debug=True) as session:
        yield session


@pytest.mark.parametrize("in_frame", [False, True])
@pytest.mark.parametrize(("at", "side"), [(5, "4 bytes past the end"), (-2, "8 bytes before")])
def test_an_overrun_names_the_kernel_and_the_buffer(s, in_frame, at, side):
    poke, scope = s.kernel(POKE), s.arena().frame() if in_frame else s
    x, neighbour = scope.zeros(5, "f4", name="x"), scope.zeros(5, "f4")
    with pytest.raises(gpu.DeviceError, match=f"'poke' wrote up to {side}.*'x'.*test_debug.py"):
        poke(x, at, threads=1)
    poke(x, 4, threads=1)
    assert not neighbour.download().any()


@pytest.mark.parametrize("statement", ["y[i] = x[i]", "y[i] += x[i]", "y[i] += 0.001f"])
@pytest.mark.parametrize(("real", "dtype"), [("float", "f4"), ("double", "f8")])
def test_an_overrun_is_found_whichever_zones_the_buffers_have(s, real, dtype, statement):
    head = f"__kernel void k(__global {real} *y, __global {real} *x)"
    kernel = s.kernel(f"{head} {{ int i = get_global_id(0); {statement}; }}")
    for y, x in itertools.permutations([s.zeros(5, dtype) for _ in range(4)], 2):
        with pytest.raises(gpu.DeviceError, match="past the end"):
            kernel(y, x, threads=6)


def test_an_overrun_in_a_graph_is_found(s):
    poke, arena = s.kernel(POKE), s.arena()

    def step():
        with arena.frame() as f:
            poke(f.empty(5, "f4"), 5, threads=1)

    with pytest.raises(gpu.DeviceError, match="'poke' wrote"):
        s.graph(step)()


def test_fresh_memory_is_poisoned(s):
    s.zeros(100, "f4").release()
    assert np.isnan(s.empty(100, "f4").download()).all()


def test_freed_memory_is_poisoned(s):
    peek = s.kernel(COPY.replace("x[i]", "x[i + 640]"))
    with s.arena(1 << 16).frame() as f:
        first, second, out = f.zeros(128, "f4"), f.zeros(128, "f4"), s.zeros(4, "f4")
        peek(first, out, threads=4)
        assert not out.download().any()
        second.release()
        peek(first, out, threads=4)
        assert np.isnan(out.download()).all()


def test_whole_stacks_are_kept(s):
    def make():
        return s.empty(1, "f4")

    kept = make()
    assert [file for file, _ in s.stats().sites[0].stack[-2:]] == [__file__] * 2
    assert not kept.released
