"""Which streams wait for which, shown by stalling them."""

import gc
import time
import weakref

import pytest

from saferes import gpu


def test_a_launch_runs_on_the_current_stream(lib, stall):
    x, stream = lib.array([0]), lib.stream()
    with lib.on(stream, x):
        with stall(lib.raw(stream)):
            lib.add(x, 1)
            lib.copy(x, x, 10.0, threads=1)
            lib.add(x, 100)
            assert lib.s.event().wait(2)  # Our own stream is not held up.
        assert lib.host(x) == [111]


def test_a_launch_waits_for_no_other_stream(lib, stall):
    x, stream, other = lib.array([0]), lib.stream(), lib.stream()
    with stall(lib.raw(other)), stall(lib.s.default_stream), lib.on(stream, x):
        lib.copy(x, x, 1.0, threads=1)
        lib.finish(stream)
    assert lib.host(x) == [1]


def test_our_buffers_are_ordered_with_their_stream(lib, stall):
    x, ours, stream = lib.array([0]), lib.s.zeros(1, "f4"), lib.stream()
    with lib.on(stream, x):
        with stall(lib.s.default_stream):
            ours.fill(5)
            lib.copy(ours, x, 1.0, threads=1)
            assert not lib.is_done(stream)
        with stall(lib.raw(stream)):
            lib.copy(x, ours, 1.0, threads=1)
            ours.copy_from(ours)
            assert not lib.s.event().wait(0.05)
    assert ours.item() == 7


def test_released_memory_is_not_reused_under_their_stream(lib, stall):
    x, stream = lib.array([0]), lib.stream()
    with lib.on(stream, x):
        with lib.s.full(1, 5, "f4") as ours, stall(lib.raw(stream)):
            lib.copy(ours, x, 0.0, threads=1)
            ours.release()
            lib.s.full(1, -1, "f4")
        assert lib.host(x) == [5]


def test_a_named_stream_is_ordered_both_ways(lib, stall):
    x, stream, named = lib.array([0]), lib.stream(), lib.s.stream()
    with lib.on(stream, x):
        with stall(lib.raw(stream)):
            lib.copy(x, x, 1.0, threads=1, stream=named)
            assert not lib.s.event(named).wait(0.05)
        lib.finish(stream)
        with stall(named):
            lib.copy(x, x, 1.0, threads=1, stream=named)
            assert not lib.is_done(stream)
        assert lib.host(x) == [2]


def test_every_operation_takes_their_stream(lib, stall):
    s, stream = lib.s, lib.stream()
    arena, x = s.arena(), s.zeros(1, "f4")
    graph = s.graph(lambda: lib.copy(x, x, 100.0, threads=1))
    with stall(lib.raw(stream)), s.timer(stream) as timer, arena.frame(stream=stream) as frame:
        x.copy_from(frame.full(1, 1, "f4"), stream=stream)
        lib.copy(x, x, 10.0, threads=1, stream=stream)
        graph(stream=stream)
        done = s.event(stream)
        assert not done.wait(0.05)
        assert s.event().wait(2)
    assert (x.item(stream=stream), done.done) == (111, True)
    assert timer.seconds >= 0


def test_synchronize_waits_for_launches_on_their_stream(lib, stall):
    x, stream = lib.array([0]), lib.stream()
    with lib.on(stream, x), stall(lib.raw(stream)) as latch:
        lib.copy(x, x, 1.0, threads=1)
        latch.open_after(0.1)
        lib.s.synchronize()
        assert latch.is_open


def test_their_streams_may_come_and_go(lib):
    x = lib.s.zeros(1, "f4")
    for done in range(1, 101):
        lib.copy(x, x, 1.0, threads=1, stream=lib.stream())
        assert x.item() == done
    assert len(lib.s._state.streams) < 40


def test_what_is_no_stream_is_refused(s):
    for wrong in (0, "default", object()):
        with pytest.raises(gpu.ArgumentError, match="stream= takes"):
            s.zeros(1, "f4", stream=wrong)


def test_wrap_with_a_stream_is_ordered_with_that_alone(lib, stall):
    x, stream, other = lib.array([0]), lib.stream(), lib.stream()
    with lib.on(stream, x):
        wrapped = lib.s.wrap(x, stream=stream)
        with stall(lib.raw(other)), stall(lib.s.default_stream):
            wrapped.fill(1)
            lib.copy(wrapped, wrapped, 1.0, threads=1)
            lib.finish(stream)
        with stall(lib.raw(stream)):
            lib.copy(wrapped, wrapped, 1.0, threads=1, stream=lib.s.default_stream)
            assert not lib.s.event().wait(0.05)
        assert lib.host(x) == [3]


def test_a_dead_array_goes_when_its_own_work_is_done(lib, stall):
    s, x, stream, busy = lib.s, lib.array([0]), lib.stream(), lib.s.stream()
    alive, other = weakref.ref(x), s.zeros(1, "f4")
    with stall(busy):
        other.fill(1, stream=busy)
        with stall(lib.raw(stream)):
            s.wrap(x, stream=stream).fill(1)
            del x
            s.param("f4")
            assert alive() is not None
        lib.finish(stream)
        deadline = time.monotonic() + 2
        while alive() is not None and time.monotonic() < deadline:
            s.param("f4")  # Any acquisition.
        assert alive() is None


def test_as_array_shares_memory_both_ways(s, stall):
    x = s.zeros((2, 300), "f4")
    array = x[1, 1:3].as_array()
    array += 0  # Loading its kernel may wait for the device.
    with stall(s.default_stream):
        x.fill(1)
        array += 2
    assert x.download(stream=s.stream())[1, :4].tolist() == [1, 3, 3, 1]


@pytest.mark.parametrize("maker", ["scope", "frame"])
def test_an_array_outlives_its_buffer_and_session(device, maker):
    before = gpu.stats().exported_bytes
    with gpu.session(device) as s:
        new = s.arena().frame if maker == "frame" else s.scope
        with new() as inner:
            array = inner.full(1024, 5, "f4").as_array()[:2]
        with new() as inner:
            inner.full(1024, -1, "f4")
        assert s.empty((0, 3), "f4").as_array().shape == (0, 3)
    assert gpu.stats().exported_bytes >= before + 4096
    assert (array + 1).get().tolist() == [6, 6]
    del array
    gc.collect()
    assert gpu.stats().exported_bytes == before


def test_small_exports_keep_one_slab_which_is_counted(s):
    arena, losses = s.arena(4 << 20), []
    for step in range(20):
        with arena.frame() as frame:
            frame.empty(3 << 20, "u1")
            losses.append(frame.full(1, step, "f4").as_array())
    assert 4 << 20 <= s.stats().exported_bytes < 5 << 20
    assert [loss.get().item() for loss in losses] == list(range(20))
    losses.clear()
    assert s.stats().exported_bytes == 0
