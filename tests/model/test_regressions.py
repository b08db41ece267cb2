"""Faults that the state machine, or a reading of the runtime, once found."""

import numpy as np
import pytest

from saferes import gpu
from tests.witness import watch

ADD = "__kernel void add(__global int *x, int a) { x[get_global_id(0)] += a; }"


def test_a_released_graph_lets_go_of_its_buffers_though_its_frame_is_still_named(s):
    arena, add = s.arena(), s.kernel(ADD)

    def step():
        with arena.frame() as frame:
            add(s.zeros(4, np.int32), s.param(np.int32, 1), threads=4)
            return frame.empty(4, np.int32)

    graph = s.graph(step)
    assert (s.stats().live["buffer"], s.stats().live["param"]) == (1, 1)
    graph.release()
    assert graph.result.released
    assert (s.stats().live["buffer"], s.stats().live["param"]) == (0, 0)


def test_pinned_memory_is_no_kernel_argument_even_after_a_like_buffer_was(s):
    add, host = s.kernel(ADD), s.pinned(8 * 9, np.int32)
    host.array[:] = 0
    x = s.zeros(8 * 9, np.int32)
    add(x, 1, threads=4)
    with pytest.raises(gpu.ArgumentError, match="it takes a Buffer"):
        add(host, 1, threads=4)


def test_a_session_frees_pinned_memory_whose_array_was_just_dropped(device):
    with watch(device) as seen, gpu.session(device) as s:
        host = s.pinned(4, np.int32)
        host.array[:] = 1
    seen.assert_clean()


@pytest.mark.parametrize("method", ["zeros", "full"])
def test_a_refused_stream_takes_nothing_from_a_frame(s, method):
    arena, stream = s.arena(), s.stream()
    stream.release()
    arguments = (4, np.int32) if method == "zeros" else (4, 7, np.int32)
    with arena.frame() as frame:
        with pytest.raises(gpu.ReleasedError):
            getattr(frame, method)(*arguments, stream=stream)
        assert (arena.used, arena.reserved) == (0, 0)


def test_an_upload_of_pinned_memory_follows_events_from_an_iterator(s, stall):
    host, stream = s.pinned(4, np.int32), s.stream()
    s.empty(4, np.int32).release()  # So that the driver need not allocate during the stall.
    with stall(stream) as latch:
        event = s.event(stream)
        latch.open_after(0.1)
        s.upload(host, after=iter([event]))
        assert latch.is_open


def test_a_view_that_cannot_be_aligned_is_refused_before_any_replay(s):
    add, x = s.kernel(ADD), s.zeros(64, np.int32)

    def step():
        add(x, 1, threads=64)
        add(x[1:], 1, threads=63)

    if s.device.real_pointers:
        s.graph(step)()
        assert x.download().tolist() == [1] + [2] * 63
    else:
        with pytest.raises(gpu.UnsupportedError, match="must start at a multiple"):
            s.graph(step)
        assert not x.download().any()


def test_a_full_device_does_not_blame_pinned_memory(device):
    with gpu.session(device, memory_limit=4096) as s:
        held = s.pinned(1 << 20, np.uint8), s.empty(3072, np.uint8)
        with pytest.raises(gpu.OutOfMemoryError, match=r"in use: 3\.0 KiB") as caught:
            s.empty(2048, np.uint8)
        assert "pinned" not in str(caught.value)
        assert not any(buffer.released for buffer in held)


def test_pinned_memory_that_cannot_be_mapped_is_out_of_memory(opencl_device):
    allocation_failure = -4
    with watch(opencl_device) as seen, gpu.session(opencl_device) as s:
        seen.fail(1, only="clEnqueueMapBuffer", code=allocation_failure, sticky=True)
        with pytest.raises(gpu.OutOfMemoryError, match="cannot lock"):
            s.pinned(4, np.int32)
        seen.fail(0)
        assert s.pinned(4, np.int32).array.shape == (4,)
    seen.assert_clean()
