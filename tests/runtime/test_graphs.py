import numpy as np
import pytest

from saferes import gpu
from tests.runtime.kernels import ADD, AXPY, COPY


@pytest.fixture(params=[False, True], ids=["plain", "debug"])
def s(device, request):
    with gpu.session(device, debug=request.param) as session:
        yield session


def test_recording_runs_nothing_and_replay_takes_params(s):
    axpy, arena = s.kernel(AXPY), s.arena()
    y, a = s.zeros(8, "f4"), s.param(np.float32, 1.0)

    def step():
        with arena.frame() as f:
            ones, twin = f.full(8, 1, "f4"), f.empty(8, "f4")
            twin.copy_from(ones)
            axpy(twin, y, a, 8, threads=8)

    graph = s.graph(step)
    assert not y.download().any()
    for value in (1, 10, 10, 100):
        a.value = value
        graph()
        with arena.frame() as f:
            f.full(1000, -5, "f4")
    graph(stream=s.stream())
    assert y.download().tolist() == [221] * 8


def test_a_graph_keeps_what_it_recorded(s):
    def step():
        x = s.full(4, 0.1, "f8")
        x[1:].copy_from(x[:-1])
        out = s.zeros(4, "f4")
        s.kernel(ADD)(out, 2.0, threads=4)
        return x, out

    graph = s.graph(step)
    others = [s.full(4, -1, "f8") for _ in range(5)]
    graph()
    assert [each.download().tolist() for each in graph.result] == [[0.1] * 4, [2] * 4]
    assert others[0].download().sum() == -4
    del graph, others
    assert not s.stats().live


@pytest.mark.parametrize("which", range(4))
def test_replay_raises_once_a_part_is_released(s, which):
    parts = copy, x, arena, p = s.kernel(AXPY), s.zeros(4, "f4"), s.arena(), s.param("f4")

    def step():
        with arena.frame() as f:
            copy(x, f.zeros(4, "f4"), p, 4, threads=4)

    graph = s.graph(step)
    graph()
    parts[which].release()
    with pytest.raises(gpu.ReleasedError, match="cannot replay"):
        graph()


def test_transfers_and_waits_cannot_be_recorded(s):
    x, event = s.zeros(4, "f4"), s.event()
    refused = (x.download, s.synchronize, s.event, event.wait, lambda: s.upload([1]), s.timer)
    for call in refused:
        with pytest.raises(gpu.UnsupportedError, match="cannot be recorded"):
            s.graph(call)
    assert s.stats().live["graph"] == 0
    x.fill(1)
    assert x.download().sum() == 4


def test_a_graph_can_be_recorded_into_another(s):
    add, y, p = s.kernel(ADD), s.zeros(2, "f4"), s.param("f4", 1)
    inner = s.graph(lambda: add(y, p, threads=2))
    outer = s.graph(lambda: (inner(), inner()))
    p.value = 5
    outer()
    s.graph(lambda: None)()
    assert y.download().tolist() == [10, 10]


def test_a_param_refuses_what_does_not_fit(s):
    p = s.param(np.int8, 3)
    for value in (300, 1.5, [1, 2], "x"):
        with pytest.raises(gpu.ArgumentError):
            p.value = value
    assert p.value == 3


def test_replay_is_ordered_with_other_streams(device, stall):
    with gpu.session(device) as s:
        copy, side, x, y = s.kernel(COPY), s.stream(), s.zeros(4, "f4"), s.zeros(4, "f4")
        graph = s.graph(lambda: copy(x, y, threads=4))
        with stall(side):
            x.fill(3, stream=side)
            graph()
        assert y.download().tolist() == [3] * 4
