"""Our work in other libraries' graphs, and theirs in ours."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from saferes import gpu
from tests.frameworks.libraries import COPY, CuPyArrays, TorchArrays
from tests.support.programs import run
from tests.witness import watch


@pytest.fixture(params=[TorchArrays, CuPyArrays])
def fw(request, cuda_device):
    library = request.param(cuda_device)
    with library.s:
        yield library


def eventually(test):
    """The driver tells of a graph's end from a thread of its own."""
    deadline = time.monotonic() + 5
    while not test() and time.monotonic() < deadline:
        gc.collect()
    return test()


@pytest.mark.parametrize("count", [1, 3000])
def test_any_number_of_launches_joins_their_capture(fw, count):
    x, ours = fw.array([0]), fw.s.zeros(1, "f4")
    with fw.capture() as replays:
        for _ in range(count):
            fw.copy(ours, ours, 1.0, threads=1)
            fw.copy(x, x, 2.0, threads=1)
    assert (ours.item(), fw.host(x)) == (0, [0])
    replays[0]()
    replays[0]()
    assert (ours.item(), fw.host(x)) == (2 * count, [4 * count])
    for _ in range(2000):
        fw.copy(ours, ours, 1.0, threads=1)
    assert ours.item() == 2 * count + 2000


def test_fills_copies_frames_and_wraps_join(fw):
    s, x, y = fw.s, fw.array([0]), fw.array([0])
    arena, wrapped = s.arena(), s.wrap(y)
    wrapped.fill(0)
    with fw.capture() as replays:
        for _ in range(3):
            with arena.frame() as frame:
                fw.copy(x, frame.full(1, 1, "f4"), 0.0, threads=1)
                fw.add(x, 1)
                s.wrap(x).copy_from(s.wrap(x).copy())
        fw.copy(x, wrapped, 0.5, threads=1)
        s.kernel(COPY)(y, y, 100.0, threads=1)
    s.trim()
    replays[0]()
    assert fw.host(y) == [103.5]


def test_what_cannot_be_captured_raises_and_the_capture_goes_on(fw):
    s, x = fw.s, fw.array([0])
    ours, param, earlier = s.zeros(1, "f4"), s.param("f4", 1), s.event()
    graph, exported = s.graph(lambda: ours.fill(1)), [s.zeros(1, "f4").as_array()]
    with fw.capture() as replays:
        fw.copy(x, x, 1.0, threads=1)
        for refused in (
            ours.download,
            lambda: ours.upload([1]),
            s.synchronize,
            s.default_stream.synchronize,
            s.event,
            s.timer,
            earlier.wait,
            graph,
            lambda: s.graph(int),
            lambda: ours.fill(1, after=earlier),
            lambda: fw.copy(x, x, param, threads=1),
        ):
            with pytest.raises(gpu.UnsupportedError, match="cannot be captured"):
                refused()
        with pytest.raises(gpu.ArgumentError):
            fw.copy(x, x, "one", threads=1)
        exported.clear()
        s.pinned(1 << 20, "u1").release()
        s.empty(1 << 26, "u1").release()
        s.stats()
        s.trim()
        fw.copy(x, x, 1.0, threads=1)
    replays[0]()
    assert (fw.host(x), s.stats().exported_bytes) == ([2], 0)


def test_their_graph_keeps_what_it_uses_past_the_session(fw, cuda_device):
    x, before = fw.array([0]), gpu.stats().exported_bytes
    with watch(cuda_device) as witness:
        with gpu.session(cuda_device) as s:
            with s.scope() as inner, fw.capture() as replays:
                copy, ours = inner.kernel(COPY), inner.zeros(1000, "f4")
                copy(x, ours, 1.0, threads=1)
                copy(ours, x, 1.0, threads=1)
            s.trim()
            assert s.stats().exported_bytes == 4000
        replays[0]()
        replays[0]()
        assert (fw.host(x), gpu.stats().exported_bytes) == ([4], before + 4000)
        assert witness.live["module"] == 1
        replays.clear()
        assert eventually(lambda: gpu.stats().exported_bytes == before)
    witness.assert_clean()


def test_a_replay_follows_our_work_before_the_capture(cuda_device, stall):
    fw = CuPyArrays(cuda_device)  # PyTorch synchronises before it captures.
    with fw.s as s, stall(s.default_stream) as latch:
        ours = s.empty(1, "f4")
        x = fw.cupy.empty(1, "f4")
        ours.fill(5)
        latch.open_after(0.1)
        with fw.capture() as replays:
            fw.copy(ours, x, 1.0, threads=1)
        replays[0]()
        assert fw.host(x) == [6]


def test_a_borrowed_stream_may_be_captured(cuda_device, cupy):
    stream = cupy.cuda.Stream(non_blocking=True)
    with gpu.session(borrow=stream, debug=False) as s:
        copy, ours = s.kernel(COPY), s.zeros(1, "f4")
        stream.begin_capture()  # It is no library's current stream.
        for _ in range(1000):
            copy(ours, ours, 1.0, threads=1)
        s.stream().release()
        s.stats()
        with pytest.raises(gpu.UnsupportedError, match="cannot be captured"):
            ours.download()
        stream.end_capture().launch(stream)
        assert ours.item() == 1000


def test_a_shortage_of_memory_leaves_the_capture_valid(cuda_device, cupy):
    stream = cupy.cuda.Stream(non_blocking=True)
    with gpu.session(borrow=stream, memory_limit=4096) as s:
        ours = s.zeros(1, "f4")
        s.zeros(1000, "f4").release()
        stream.begin_capture()
        with pytest.raises(gpu.OutOfMemoryError):
            s.empty(999, "f4")
        ours.fill(1)
        stream.end_capture().launch(stream)
        assert (ours.item(), s.empty(999, "f4").size) == (1, 999)


def test_a_debug_session_can_be_captured(fw, cuda_device):
    x = fw.array([0])
    with gpu.session(cuda_device, debug=True) as s:
        copy, earlier = s.kernel(COPY), s.full(1, 1, "f4")
        with fw.capture() as replays:
            copy(earlier.copy(), x, 1.0, threads=1)
        replays[0]()
        assert fw.host(x) == [2]


def test_our_buffers_are_ordered_across_the_streams_of_a_capture(cuda_device, torch):
    slow = "__global__ void slow(float *x) { __nanosleep(1000000); __nanosleep(1000000); *x = 5; }"
    fw = TorchArrays(cuda_device)
    with fw.s as s:
        kernel, ours, x, side = s.kernel(slow), s.zeros(1, "f4"), fw.array([0]), fw.stream()
        with fw.capture() as replays:
            main = torch.cuda.current_stream()
            side.wait_stream(main)
            kernel(ours, threads=1, stream=side)
            fw.copy(ours, x, 1.0, threads=1)
            main.wait_stream(side)
        replays[0]()
        assert fw.host(x) == [6]


@pytest.mark.parametrize("debug", [False, True])
def test_their_work_is_in_our_graph(fw, cuda_device, debug):
    x, y = fw.array([1]), fw.array([0])
    with gpu.session(cuda_device, debug=debug) as s:
        copy, arena, plus = s.kernel(COPY), s.arena(), s.param("f4", 10)

        def step():
            with arena.frame() as frame:
                ours = frame.empty(1, "f4")
                copy(x * 2 + 1, ours, plus, threads=1)
                copy(ours, y, 0.0, threads=1)
            fw.add(x, 1)

        graph = s.graph(step, capture=True)
        assert fw.host(x) == [1]
        graph()
        assert fw.host(y) == [13]
        plus.value = 100
        graph()
        assert (fw.host(x), fw.host(y)) == ([3], [105])


def test_their_temporaries_are_lent_to_nothing_else(fw):
    x = fw.array([1] * 1000)

    def step():
        x[:] = x * 2 + 1

    graph = fw.s.graph(step, capture=True)
    gc.collect()
    if isinstance(fw, TorchArrays):
        fw.torch.cuda.empty_cache()
    else:
        fw.cupy.get_default_memory_pool().free_all_blocks()
    others = [fw.array([7] * 1000) for _ in range(8)]
    graph()
    assert [set(fw.host(array)) for array in (x, *others)] == [{3}] + [{7}] * 8


def test_exports_and_plain_graphs_work_inside_a_capture(cuda_s, cupy):
    s, a = cuda_s, cuda_s.zeros(4, "f4")
    copy = s.kernel(COPY)
    inner = s.graph(lambda: copy(a, a, 1.0, threads=4))

    def step():
        inner()
        a.as_array().__imul__(10)

    with pytest.raises(gpu.UnsupportedError, match="capture=True"):
        s.graph(step)
    graph = s.graph(step, capture=True)
    graph()
    graph()
    assert a.download().tolist() == [110] * 4
    with pytest.raises(gpu.UnsupportedError, match="call its function"):
        s.graph(graph)


def test_cublas_is_never_left_out(cuda_s, cupy, torch):
    s = cuda_s
    a, c = s.zeros((64, 64), "f4"), s.zeros((64, 64), "f4")
    arrays, tensors = (a.as_array(), c.as_array()), (torch.from_dlpack(a), torch.from_dlpack(c))

    def step(matmul, a_theirs, c_theirs):
        a.fill(1)
        matmul(a_theirs, a_theirs, out=c_theirs)

    for theirs in ((cupy.matmul, *arrays), (torch.matmul, *tensors)):
        with pytest.raises(gpu.UnsupportedError, match="capture=True"):
            s.graph(lambda theirs=theirs: step(*theirs))
    s.graph(lambda: step(torch.matmul, *tensors), capture=True)()
    assert c[0, 0].item() == 64


def test_a_training_step_with_random_numbers(cuda_s, torch):
    copy, ours = cuda_s.kernel(COPY), cuda_s.zeros(4, "f4")

    class Through(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            copy(grad.contiguous(), ours, 0.0, threads=4)
            return grad

    def step():
        weight, noise = (
            torch.ones(4, device="cuda", requires_grad=True),
            torch.rand(4, device="cuda"),
        )
        (Through.apply(weight) * noise).sum().backward()
        return noise

    graph, seen = cuda_s.graph(step, capture=True), []
    for _ in range(2):
        graph()
        seen.append(graph.result.tolist())
        assert ours.download().tolist() == seen[-1]
    assert seen[0] != seen[1]
    ours.release()
    with pytest.raises(gpu.ReleasedError):
        graph()


def test_an_error_in_the_function_ends_the_capture(fw):
    x = fw.array([0])

    def step():
        fw.add(x, 1)
        raise KeyError

    with pytest.raises(KeyError):
        fw.s.graph(step, capture=True)
    fw.add(x, 1)
    fw.copy(x, x, 1.0, threads=1)
    assert fw.host(x) == [2]


def test_another_thread_may_use_exports_during_our_capture(fw):
    s, x = fw.s, fw.array([0])
    wrapped = s.wrap(fw.array([0]))

    def elsewhere():
        wrapped.fill(3)
        return wrapped.item()

    def step():
        fw.add(x, 1)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(elsewhere).result()

    graph = s.graph(step, capture=True)
    graph()
    assert (graph.result, fw.host(x)) == (3, [1])


def test_cupys_blocks_leave_its_stream_as_it_was(cuda_s, cupy):
    x, side, before = cupy.zeros(1, "f4"), cupy.cuda.Stream(), cupy.cuda.get_current_stream()
    copy = cuda_s.kernel(COPY)

    def step():
        with side:
            pass
        x.__iadd__(1)

    def plain():
        with side:
            copy(x, x, 10.0, threads=1)

    graphs = cuda_s.graph(step, capture=True), cuda_s.graph(plain)
    assert (cupy.cuda.get_current_stream(), x.tolist()) == (before, [0])
    for graph in graphs * 2:
        graph()
    assert x.tolist() == [22]


def test_a_library_that_comes_too_late_is_refused(cuda_device):
    run("""
        import pytest
        from saferes import gpu

        with gpu.session(backend="cuda") as s:
            x = s.zeros(1, "f4")
            step = lambda: x.as_array().__iadd__(1)
            with pytest.raises(gpu.UnsupportedError, match="import it before"):
                s.graph(step, capture=True)
            x.fill(0)
            s.graph(step, capture=True)()
            assert x.item() == 1
    """)


def test_what_was_dropped_earlier_breaks_no_capture(fw, cupy):
    s, x, ours = fw.s, fw.array([0]), fw.s.zeros(1, "f4")
    stream = cupy.cuda.Stream(non_blocking=True)  # It is never a current stream.
    for _ in range(3):
        dropped = [s.graph(lambda: fw.add(x, (x * 2).sum()), capture=True), ours.as_array()]
        s.synchronize()
        time.sleep(0.05)  # For the driver to tell of the last graph's end.
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        dropped.clear()
        fw.copy(ours, ours, 1.0, threads=1, stream=stream)
        stream.end_capture().launch(stream)
        stream.synchronize()
    assert ours.item() == 3


def test_a_plain_recording_beside_pytorch_lets_other_threads_synchronise(cuda_s, torch, cupy):
    x = cuda_s.zeros(1, "f4")
    tensor = torch.from_dlpack(x)
    with ThreadPoolExecutor(1) as pool:
        cuda_s.graph(lambda: (x.fill(1), pool.submit(torch.cuda.synchronize).result()))()
    assert tensor.item() == 1


def test_a_stream_with_our_unfinished_launches_may_be_captured(cuda_s, torch):
    copy, x, graph = cuda_s.kernel(COPY), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    other, stream = cuda_s.kernel(COPY), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        other(x, x, 10.0, threads=1)
        graph.capture_begin()
        other.release()
        cuda_s.trim()
        copy(x, x, 1.0, threads=1)
        graph.capture_end()
        graph.replay()
        assert x.item() == 11
