from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from saferes import gpu
from tests.runtime.kernels import ADD, COPY
from tests.witness import watch


def test_nested_frames_keep_the_outer_data(s):
    arena = s.arena()
    with arena.frame() as outer:
        kept = outer.full(100, 1, "f4")
        used = arena.used
        for n in (10, 100_000, 50):
            with arena.frame() as inner:
                assert inner.full(n, 2, "f4").download().sum() == 2 * n
                with pytest.raises(gpu.ArgumentError, match="innermost"):
                    outer.empty(100, "f4")
            assert arena.used == used
        outer.full(100, 3, "f4")
        assert kept.download().sum() == 100
    assert (arena.used, arena.peak >= 400_400) == (0, True)


def test_misnesting_raises_and_ends_both(s):
    arena = s.arena()
    outer, inner = arena.frame(), arena.frame()
    with pytest.raises(gpu.ArgumentError, match="innermost first"):
        outer.release()
    assert inner.released
    with arena.frame() as f:
        assert f.zeros(2, "i4").download().tolist() == [0, 0]


def test_a_stale_handle_cannot_touch_the_next_frame(s):
    arena, add = s.arena(1 << 16), s.kernel(ADD)
    with arena.frame() as f:
        stale = f.empty(4, "f4")
        add(stale, 0.0, threads=4)
        with pytest.raises(gpu.ArgumentError, match="copy"):
            stale.move_to(s)
    with arena.frame() as f:
        fresh = f.zeros(4, "f4")
        with pytest.raises(gpu.ReleasedError, match="when its frame ended"):
            add(stale, 1.0, threads=4)
        assert not fresh.download().any()


def test_a_settled_loop_allocates_nothing(device):
    with watch(device) as seen, gpu.session(device) as s:
        arena = s.arena()

        def run_round():
            with arena.frame() as f:
                for n in (100, 70_000, 3000):
                    f.empty(n, "f4").fill(1)

        on_opencl = "svm" if device.real_pointers else "mem"
        kind = "memory" if device.backend == "cuda" else on_opencl
        run_round()
        allocations = seen.created[kind]
        run_round()  # The first fill of the merged slab may make a buffer object over it.
        buffer_objects = seen.created["mem"]
        for _ in range(50):
            run_round()
        assert seen.created[kind] == allocations > 0
        assert seen.created["mem"] == buffer_objects


@pytest.mark.parametrize("growing", [False, True])
def test_reserved_stays_near_the_peak(s, growing):
    arena, random = s.arena(), np.random.default_rng(1)
    for step in range(1, 200):
        with arena.frame() as f:
            for _ in range(random.integers(1, 6)):
                f.empty(int(random.integers(1, 1000 * (step if growing else 100))), "u1")
        assert arena.reserved <= 2 * arena.peak
    arena.trim()
    assert arena.reserved == 0


def test_capacity_and_limit(s):
    arena = s.arena(1 << 16, limit=1 << 20)
    assert arena.reserved == 1 << 16
    with arena.frame() as f:
        f.empty(900_000, "u1")
        with pytest.raises(gpu.OutOfMemoryError, match=r"(?s)arena's limit.*test_arena.py"):
            f.empty(200_000, "u1")
        assert f.zeros(100_000, "u1").nbytes == 100_000
        assert arena.reserved <= 1 << 20


def test_an_idle_arena_gives_way_under_a_memory_limit(device):
    with gpu.session(device, memory_limit=1 << 20) as s:
        arena = s.arena(1 << 20)
        assert s.empty(1 << 20, "u1").nbytes == 1 << 20
        assert arena.reserved == 0


def test_reuse_follows_the_last_stream(s, stall):
    arena, copy, side, out = s.arena(1 << 16), s.kernel(COPY), s.stream(), s.zeros(64, "f4")
    with stall(side):
        with arena.frame() as f:
            copy(f.full(64, 1, "f4"), out, threads=64, stream=side)
        with arena.frame() as f:
            f.full(64, 2, "f4")
            assert not s.event().wait(timeout=0.05)
    assert out.download().tolist() == [1] * 64


def test_threads_get_their_own_memory(s):
    arena, add = s.arena(), s.kernel(ADD)

    def work(me):
        for _ in range(30):
            with arena.frame() as f:
                x = f.full(16, me, "f4")
                add(x, 0.5, threads=16)
                assert (x.download() == me + 0.5).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert arena.used == 0
    assert arena.reserved <= 2 * arena.peak


def test_frame_buffers_are_counted_with_their_line(s):
    arena = s.arena(1 << 16)
    with arena.frame() as f:
        f.empty(100, "f4")
        f.empty(100, "f4")
    assert (s.stats().created["buffer"], s.stats().peak_bytes) == (2, 800)
    with arena.frame() as f:
        f.empty(10, "f4")
        site = s.stats().sites[0]
        assert (site.file, site.bytes) == (__file__, 40)
    assert s.stats().bytes == 0


def test_an_adopted_object_goes_before_older_buffers(s):
    seen = []
    with s.arena(1 << 16).frame() as f:
        x = f.empty(1, "f4")
        f.adopt(x, lambda value: seen.append(value.released), kind="thing")
    assert seen == [False]
