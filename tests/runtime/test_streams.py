import asyncio
import time

import numpy as np
import pytest

from saferes import gpu
from tests.runtime.kernels import ADD, COPY
from tests.support import devices


def test_an_event_is_done_only_after_its_work(s, stall):
    with stall(s.default_stream):
        event = s.event()
        assert not event.done
        assert event.wait(timeout=0.01) is False
    assert event.wait() is True
    assert event.done


def test_await_lets_other_tasks_run(s, stall):
    async def main(latch):
        waiter = asyncio.ensure_future(s.event())
        await asyncio.sleep(0.01)
        assert not waiter.done()
        latch.open()
        await waiter

    with stall(s.default_stream) as latch:
        asyncio.run(main(latch))


def test_a_read_waits_for_another_streams_write(s, stall):
    add, copy, side = s.kernel(ADD), s.kernel(COPY), s.stream()
    x, y = s.zeros(64, "f4"), s.zeros(64, "f4")
    with stall(side):
        add(x, 5.0, threads=64, stream=side)
        copy(x[:32], y, threads=32)
        assert not s.event().wait(timeout=0.05)
    assert y.download().sum() == 160


def test_a_write_waits_for_another_streams_read(s, stall):
    copy, side = s.kernel(COPY), s.stream()
    x, y = s.full(64, 1, "f4"), s.zeros(64, "f4")
    with stall(side):
        copy(x, y, threads=64, stream=side)
        x.fill(2)
        assert not s.event().wait(timeout=0.05)
    assert y.download().sum() == 64


def test_two_readers_do_not_wait_for_each_other(s, stall):
    copy, side = s.kernel(COPY), s.stream()
    x, y, z = s.full(64, 1, "f4"), s.zeros(64, "f4"), s.zeros(64, "f4")
    copy(x, z, threads=64)
    s.synchronize()
    with stall(side):
        copy(x, y, threads=64, stream=side)
        copy(x, z, threads=64)
        assert z.download().sum() == 64


def test_a_new_stream_follows_earlier_work(s, stall):
    add, x = s.kernel(ADD), s.zeros(8, "f4")
    with stall(s.default_stream):
        add(x, 1.0, threads=8)
        side = s.stream()
        add(x, 1.0, threads=8, stream=side)
        assert not s.event(side).wait(timeout=0.05)
    assert x.download(stream=side).tolist() == [2] * 8


def test_a_stream_that_is_released_in_the_middle_of_a_call_is_named(s):
    side, x = s.stream(name="side"), s.zeros(8, "f4")

    def no_events():
        side.release()
        s.synchronize()
        yield from ()

    with pytest.raises(gpu.ReleasedError, match="stream 'side'"):
        x.fill(1, stream=side, after=no_events())


def test_after_orders_unrelated_work(s, stall):
    side, x = s.stream(), s.zeros(8, "f4")
    with stall(side):
        x.fill(1, after=[s.event(side)])
        assert not s.event().wait(timeout=0.05)
    assert x.download().sum() == 8


@pytest.mark.parametrize("on_side", [False, True])
def test_release_in_flight_neither_waits_nor_spoils(s, stall, on_side):
    y = s.zeros(1000, "f4")
    inner = s.scope()
    copy, x = inner.kernel(COPY), inner.full(1000, 7, "f4")
    stream = inner.stream() if on_side else s.default_stream
    s.synchronize()
    with stall(stream):
        copy(x, y, threads=1000, stream=stream)
        inner.release()
        assert s.stats().pending_bytes >= 4000
        others = [s.full(1000, -1, "f4") for _ in range(3)]
    assert y.download().tolist() == [7] * 1000
    assert others[0].download().sum() == -1000
    s.synchronize()
    assert s.stats().pending_bytes == 0


def test_small_uploads_do_not_wait(s, stall):
    data = np.arange(100_000, dtype="f4")
    with stall(s.default_stream):
        small, medium = s.upload(data[:10]), s.upload(data)
        data[:] = 0
    assert (small.download()[9], medium.download()[-1]) == (9, 99_999)


def test_a_waiting_download_blocks_no_other_thread(s, stall):
    from concurrent.futures import ThreadPoolExecutor

    x = s.full(10, 3, "f4")
    with ThreadPoolExecutor() as pool, stall(s.default_stream) as latch:
        downloading = pool.submit(x.download)
        time.sleep(0.05)
        s.zeros(4, "f4")
        assert not latch.is_open and not downloading.done()
    assert downloading.result().sum() == 30


def test_queued_work_is_bounded(s, stall):
    add, x = s.kernel(ADD), s.zeros(1, "f4")
    with stall(s.default_stream) as latch:
        latch.open_after(0.5)
        for _ in range(3000):
            add(x, 1.0, threads=1)
        assert latch.is_open
    assert x.download().tolist() == [3000]


def test_unfinished_uploads_are_bounded(s, stall):
    data = np.ones(1 << 20, np.uint8)
    x = s.upload(data)
    with stall(s.default_stream) as latch:
        latch.open_after(0.5)
        for _ in range(40):
            x.upload(data)
        assert latch.is_open
    assert x.download().all()


def test_pinned_copies_run_in_the_background(s, stall):
    source, target, x = s.pinned(1 << 20, "f4"), s.pinned(1 << 20, "f4"), s.empty(1 << 20, "f4")
    source.array[:], target.array[:] = 4, 0
    up, down = s.stream(), s.stream()
    with stall(up) as latch:
        sent = x.upload(source, stream=up, wait=False)
        got = x.download(target, stream=down, wait=False)
        assert not sent.done and not got.done
        latch.open_after(0.05)
        assert (target.array == 4).all()
        assert latch.is_open and got.done


def test_a_view_of_pinned_memory_outlives_the_session(device):
    before = gpu.stats().exported_bytes
    with gpu.session(device) as s:
        host = s.pinned((4, 256), "i4")
        s.full((4, 256), 6, "i4").download(host)
        row = host.array[2]
        host.release()
        s.pinned((4, 256), "i4").array[:] = -1
        assert s.stats().exported_bytes == 4096
    assert gpu.stats().exported_bytes == before + 4096
    assert row.tolist() == [6] * 256
    del row
    assert gpu.stats().exported_bytes == before


def test_a_timer_measures_the_device_and_outlives_the_session(device, stall):
    if device.backend == "opencl" and not devices.raw(device).profiling_timer_resolution:
        pytest.skip("the device reports a timer without resolution")
    with gpu.session(device) as s, stall(s.default_stream) as latch:
        latch.open()
        with s.timer() as short:
            pass
        with s.timer() as long:
            s.synchronize()
            with stall(s.default_stream):
                time.sleep(0.1)
            with pytest.raises(gpu.UnsupportedError, match="running"):
                _ = long.seconds
    assert 0 <= short.seconds < 0.09 < long.seconds < 5


def test_a_timer_stops_before_its_stream_goes(s):
    side = s.stream()
    timer = s.timer(side)
    s.zeros(1000, "f4", stream=side)
    side.release()
    assert timer.released
    assert timer.seconds >= 0
