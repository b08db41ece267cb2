import asyncio
import gc
import threading

import numpy as np
import pytest

from saferes import gpu
from tests.leaks.things import Thing, line_of


def test_names_the_line_the_kind_and_the_bytes(s):
    older = s.empty(8, np.uint8)
    with pytest.raises(gpu.LeakError) as caught, gpu.no_leaks():
        kept = [s.empty(1024, np.uint8, name="tile") for _ in range(3)]  # leaks
    message = str(caught.value)
    assert "Left: 3 buffers, 3.0 KiB, named 'tile'" in message
    assert "held by  kept[…]   (a list of 3, local to test_names_" in message
    assert f"{line_of('leaks')}   kept = [s.empty(1024, np.uint8" in message
    assert message.startswith("the block made 3 resources")
    assert not any(buffer.released for buffer in [older, *kept])


def test_what_scopes_frames_and_python_release_is_no_leak(s):
    arena = s.arena()
    with gpu.no_leaks():
        with s.scope() as inner:
            scoped = inner.upload(np.arange(4)), inner.event(), inner.stream()
        with arena.frame() as frame:
            carved = frame.zeros(1 << 16, np.float32)
        s.upload(np.arange(4))[1:3].download()
    assert all(resource.released for resource in (*scoped, carved))


def test_a_whole_session_inside_the_block_is_no_leak(device):
    with gpu.no_leaks(), gpu.session(device) as s:
        x = s.zeros(4, np.float32)
    assert x.released


def test_a_buffer_of_a_frame_that_is_still_open_counts(s):
    with s.arena().frame() as frame:
        frame.empty(4, np.uint8)
        with pytest.raises(gpu.LeakError, match="Left: 1 buffer, 16 B"), gpu.no_leaks():
            frame.empty(16, np.uint8)


def test_releasing_something_older_does_not_cancel_a_leak(root):
    def make():
        return Thing(root)

    held = make()
    with pytest.raises(gpu.LeakError, match="1 resource that is"), gpu.no_leaks():
        held = make()
    assert not held.released


def test_garbage_in_a_cycle_is_no_leak(root):
    gc.disable()
    try:
        with gpu.no_leaks():
            cycle = [Thing(root)]
            cycle.append(cycle)
            del cycle
    finally:
        gc.enable()
    assert not root.stats().live


def test_an_adopted_object_leaks_even_if_nothing_refers_to_it(root):
    with pytest.raises(gpu.LeakError, match="Left: 1 decoder, 7 B"), gpu.no_leaks():
        root.adopt(object(), id, kind="decoder", nbytes=7)


def test_a_pools_idle_objects_are_no_leak_but_an_open_lease_is(root):
    pool = root.pool(lambda key: object(), id, kind="decoder")
    with gpu.no_leaks(), pool.lease(1):
        pass
    lease = pool.lease(2)
    with pytest.raises(gpu.LeakError, match="Left: 1 decoder"), gpu.no_leaks():
        lease.__enter__()


def test_an_exception_from_the_block_is_not_replaced(root):
    with pytest.raises(KeyError), gpu.no_leaks():
        root.adopt(1, id, kind="decoder")
        raise KeyError


def test_sees_the_blocks_threads(root):
    with pytest.raises(gpu.LeakError, match="decoder"), gpu.no_leaks():
        thread = threading.Thread(target=lambda: root.adopt(1, id, kind="decoder"))
        thread.start()
        thread.join()


def test_decorates_a_function_and_checks_each_call(root):
    @gpu.no_leaks()
    def make(keep):
        thing = Thing(root)
        return thing if keep else None

    make(keep=False)
    with pytest.raises(gpu.LeakError):
        make(keep=True)


def test_decorates_an_async_function_and_checks_its_body(root):
    @gpu.no_leaks()
    async def make(keep):
        thing = Thing(root)
        await asyncio.sleep(0)
        return thing if keep else 7

    assert asyncio.run(make(keep=False)) == 7
    with pytest.raises(gpu.LeakError, match="Left: 1 event"):
        asyncio.run(make(keep=True))


def test_refuses_to_decorate_a_generator():
    def plain():
        yield

    async def awaited():
        yield

    for function in (plain, awaited):
        with pytest.raises(gpu.ArgumentError, match="inside it"):
            gpu.no_leaks()(function)


def test_shows_the_callers(device):
    def helper(s):
        return s.empty(4, np.uint8)  # inner

    kept = []
    with gpu.session(device) as s, pytest.raises(gpu.LeakError) as caught:  # noqa: SIM117
        with gpu.no_leaks():
            kept.append(helper(s))  # outer
    lines = str(caught.value).splitlines()
    assert line_of("inner") in lines[2]
    assert "called from" in lines[3]
    assert line_of("outer") in lines[3]


def test_control_characters_are_spelled_out(root):
    with pytest.raises(gpu.LeakError) as caught, gpu.no_leaks():
        root.adopt(1, id, kind="a\x1b[2Jb\n")
    assert r"Left: 1 a\x1b[2Jb\n" in str(caught.value)
