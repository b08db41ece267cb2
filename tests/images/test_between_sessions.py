"""Copies and events from one session to another."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from saferes import gpu
from tests.support import devices

GRID = np.arange(48, dtype=np.float32).reshape(6, 8)


def pytest_generate_tests(metafunc):
    """Each pair of devices. A device meets itself in one context, and in two."""
    usable = [
        device
        for device in devices.present()
        if "stall" not in metafunc.fixturenames or devices.can_stall(device)
    ]
    pairs = [(*pair, False) for pair in itertools.product(usable, repeat=2)]
    pairs += [(device, device, True) for device in usable]
    ids = [f"{devices.label(a)}-to-{devices.label(b)}{'-shared' * same}" for a, b, same in pairs]
    metafunc.parametrize("pair", pairs, ids=ids, indirect=True)


@contextlib.contextmanager
def own_context(device):
    if device.backend == "opencl":
        import pyopencl as cl

        yield cl.Context([cl.Device.from_int_ptr(device.handle)])
        return
    driver = devices.unwatched_driver()
    devices.hold_primary_contexts()
    context = devices.checked(driver.cuCtxCreate(None, 0, device.handle))
    devices.checked(driver.cuCtxPopCurrent())
    yield context
    devices.checked(driver.cuCtxDestroy(context))


@pytest.fixture
def pair(request):
    """The source's session and the target's. `is_direct` is whether the host stays out."""
    first, second, is_shared = request.param
    with (
        own_context(first) as context,
        gpu.session(first, borrow=context) as a,
        gpu.session(second, borrow=context if is_shared else devices.shared_context(second)) as b,
    ):
        b.is_direct = is_shared or first.backend == second.backend == "cuda"
        yield a, b


FORMS = [
    lambda s, data: s.upload(data),
    lambda s, data: s.upload(data.repeat(2, 1)[::-1])[::-1, ::2],
    lambda s, data: s.image(np.pad(data, 1))[1:-1, 1:-1],
]


def test_every_form_is_copied_and_the_source_may_end(pair):
    a, b = pair
    targets = []
    for source_form, target_form in itertools.product(FORMS, repeat=2):
        source = source_form(a, GRID + len(targets))
        targets.append(target_form(b, GRID * 0))
        targets[-1].copy_from(source)
        source.fill(-1)
    b.empty(0, "f4").copy_from(a.empty(0, "f4"))
    a.release()
    for number, target in enumerate(targets):
        assert np.array_equal(target.download(), GRID + number)


def test_a_copy_follows_the_sources_work(pair, stall):
    a, b = pair
    source, target, stream = a.upload(GRID), b.upload(GRID), a.stream()
    with stall(stream) as latch:
        source.fill(3, stream=stream)
        latch.open_after(0.1)
        target.copy_from(source)
        assert latch.is_open != b.is_direct
        assert (target.download() == 3).all()


def test_the_source_is_kept_from_reuse_until_it_was_read(pair, stall):
    a, b = pair
    source, target, stream = a.upload(GRID), b.upload(GRID * 0), b.stream()
    with stall(stream):
        target.copy_from(source, stream=stream)
        source.release()
        a.full(GRID.shape, -1, np.float32)
    assert np.array_equal(target.download(), GRID)


def test_after_takes_another_sessions_event(pair, stall):
    a, b = pair
    x = b.upload(GRID)
    with stall(a.default_stream) as latch:
        event = a.event()
        latch.open_after(0.1)
        x.fill(1, after=[b.event(), event])
        assert latch.is_open != b.is_direct
        assert (x.download() == 1).all() and latch.is_open
    a.release()
    x.fill(2)
    with pytest.raises(gpu.ReleasedError, match="event"):
        x.fill(3, after=event)


def test_threads_copy_both_ways_at_once(pair):
    if any("Oclgrind" in s.device.name for s in pair):  # It crashes on two threads.
        pool = ThreadPoolExecutor(1)
    else:
        pool = ThreadPoolExecutor(2)

    def pass_on(a, b):
        source, target = a.upload(GRID), b.upload(GRID)
        for number in range(100):
            source.fill(number)
            target.copy_from(source)
        return target.download()

    with pool:
        assert all((found == 99).all() for found in pool.map(pass_on, pair, pair[::-1]))


def test_misuse_is_refused(pair):
    a, b = pair
    source, target = a.upload(GRID), b.upload(GRID * 0)
    with pytest.raises(gpu.ArgumentError, match="shape"):
        target.copy_from(source.T)
    for s in pair:
        with pytest.raises(gpu.UnsupportedError, match="between sessions cannot be recorded"):
            s.graph(lambda: target.copy_from(source))
    source.release()
    with pytest.raises(gpu.ReleasedError):
        target.copy_from(source)
    assert not target.download().any()
