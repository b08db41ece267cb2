"""Other libraries' arrays as arguments."""

import weakref

import numpy as np
import pytest

from saferes import gpu

GATHER = """
__kernel void gather(__global const float *x, int stride, __global float *y) {
    y[get_global_id(0)] = x[get_global_id(0) * stride];
}"""
SUM_ROWS = """
__kernel void rows(__global const float4 *x, __global float *y) {
    float4 v = x[get_global_id(0)];
    y[get_global_id(0)] = v.x + v.y + v.z + v.w;
}"""


def test_arrays_and_buffers_mix(lib):
    x, y, ours = lib.array([1, 2]), lib.array([0, 0]), lib.s.empty(2, "f4")
    lib.copy(x, ours, 10.0, threads=2)
    lib.copy(ours, y, 100.0, threads=2)
    assert (lib.host(y), ours.download().tolist()) == ([111, 112], [11, 12])


@pytest.mark.parametrize("start", [1, 3, 256])
def test_slices_start_at_their_offset(lib, start):
    x, y = lib.array(range(300)), lib.array([0] * 300)
    lib.copy(x[start:], y[start + 1 : start + 3], 0.5, threads=2)
    lib.copy(y[start + 1 : start + 3], y[start + 1 : start + 3], 1.0, threads=2)
    assert lib.host(y) == [0] * (start + 1) + [start + 1.5, start + 2.5] + [0] * (297 - start)


def test_odd_shapes_are_contiguous(lib):
    y = lib.array([0])
    for x in (lib.array(7), lib.array([[7, 8]])[:, :1], lib.array([7, 8, 9])[::5]):
        lib.copy(x, y, 0.0, threads=1)
        assert lib.host(y) == [7]
    lib.copy(lib.array([]), y, 1.0, threads=0)
    assert lib.host(y) == [7]


def test_an_array_that_is_not_contiguous_needs_strided(lib):
    gather, x, y = lib.s.kernel(GATHER), lib.array([[1, 2], [3, 4]]), lib.array([0, 0])
    with pytest.raises(gpu.ArgumentError, match=r"'gather', argument 1 .*x\).*gpu\.strided"):
        gather(x[:, 1], 2, y, threads=2)
    assert lib.host(y) == [0, 0]
    gather(gpu.strided(x[:, 1]), 2, y, threads=2)
    assert lib.host(y) == [2, 4]
    gather(gpu.strided(lib.s.upload([5, 6, 7], "f4")), 2, y, threads=2)
    assert lib.host(y) == [5, 7]


def test_the_element_type_is_checked_at_each_call(lib):
    y = lib.array([0])
    lib.copy(y, y, 1.0, threads=1)
    with pytest.raises(gpu.ArgumentError, match=r"'copy', argument 1 .*int32.*takes float32"):
        lib.copy(lib.array([1], "i4"), y, 1.0, threads=1)
    assert lib.host(y) == [1]


def test_rows_are_vectors(lib):
    rows, y = lib.s.kernel(SUM_ROWS), lib.array([0, 0])
    rows(lib.array([[1, 2, 3, 4], [5, 6, 7, 8]]), y, threads=2)
    assert lib.host(y) == [10, 26]
    with pytest.raises(gpu.ArgumentError, match="last axis must have 4"):
        rows(lib.array(range(8)), y, threads=2)


def test_a_cpu_tensor_is_refused(lib, torch):
    with pytest.raises(gpu.ArgumentError, match=r"'copy', argument 1 .*Tensor.*s\.upload"):
        lib.copy(torch.ones(1), lib.array([0]), 1.0, threads=1)
    y = lib.array([0])
    lib.copy(lib.s.upload(torch.ones(1)), y, 1.0, threads=1)
    assert lib.host(y) == [2]


def test_a_launch_keeps_nothing(lib, stall):
    x, stream = lib.array([0]), lib.stream()
    alive, before = weakref.ref(x), lib.s.stats().live
    with lib.on(stream), stall(lib.raw(stream)):
        lib.copy(x, x, 1.0, threads=1, stream=stream)
        del x
        assert alive() is None
    assert lib.s.stats().live == before


def test_a_kernel_of_a_loaded_binary_takes_arrays(lib):
    source = "__kernel void one(__global float *x) { x[0] = 1; }"
    program = lib.s.program(source, cuda='extern "C" __global__ void one(float *x) { *x = 1; }')
    x = lib.array([0])
    lib.s.load(program.binary())["one"](x, threads=1)
    assert lib.host(x) == [1]


def test_a_graph_keeps_its_arrays_and_follows_their_stream(lib, stall):
    x, y, stream = lib.array([0]), lib.array([0]), lib.stream()
    with lib.on(stream, x, y):
        graph = lib.s.graph(lambda: lib.copy(x, y, 10.0, threads=1))
        assert lib.host(y) == [0]
        with stall(lib.raw(stream)):
            lib.add(x, 1)
            graph()
            assert not lib.s.event().wait(0.05)
        assert lib.host(y) == [11]


def test_a_graph_replays_slices(lib):
    x = lib.array([0, 0, 0])
    graph = lib.s.graph(lambda: lib.copy(x[1:], x[1:], 1.0, threads=2))
    graph()
    graph()
    assert lib.host(x) == [0, 2, 2]


@pytest.mark.parametrize("sharing", ["wrapped", "on a stream", "wrapped inside", "direct", "inner"])
def test_a_recording_never_leaves_out_their_work(lib, sharing):
    s, x = lib.s, lib.array([0])
    given = {
        "wrapped": lambda: s.wrap(x),
        "on a stream": lambda: s.wrap(x, stream=lib.stream()),
        "inner": lambda: s.graph(lambda: lib.copy(x, x, 10.0, threads=1)),
    }.get(sharing, lambda: x)()
    graphs = s.stats().live["graph"]

    def step():
        used = s.wrap(x) if sharing == "wrapped inside" else given
        given() if sharing == "inner" else lib.copy(used, used, 10.0, threads=1)
        lib.add(x, 1)

    cure = "capture=True" if lib.s.backend == "cuda" else "between replays"
    with pytest.raises(gpu.UnsupportedError, match=f"would leave that out.*{cure}"):
        lib.s.graph(step)
    assert s.stats().live["graph"] == graphs


def test_their_work_on_other_memory_runs_once(lib):
    wrapped, other = lib.s.wrap(lib.array([0])), lib.array([0])

    def step():
        lib.add(other, 1)
        lib.copy(wrapped, wrapped, 10.0, threads=1)

    graph = lib.s.graph(step)
    graph()
    graph()
    assert (wrapped.item(), lib.host(other)) == (20, [1])


def test_an_array_may_be_prepared_and_then_wrapped_in_a_recording(lib):
    x, _exported = lib.array([0, 0]), lib.s.wrap(lib.array([0]))

    def step():
        lib.add(x, 1)
        wrapped = lib.s.wrap(x[:1])
        lib.add(x[1:], 1)
        lib.copy(wrapped, wrapped, 10.0, threads=1)

    lib.s.graph(step)()
    assert lib.host(x) == [11, 2]


def test_debug_sessions_take_arrays(lib):
    x = lib.array([1, 2])
    with gpu.session(lib.s.device, borrow=getattr(lib, "context", None), debug=True) as s:
        ours = s.empty(1, "f4")
        s.kernel(GATHER)(x[1:], 1, ours, threads=1)
        assert ours.item() == np.float32(2)
