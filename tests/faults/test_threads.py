"""Threads that share a session."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from saferes import gpu
from tests.witness import watch
from tests.witness.uses import BUMP, DATA, USES, check

THREADS = 8


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def in_threads(work):
    together = threading.Barrier(THREADS)

    def start(me):
        together.wait(30)
        return work(me)

    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(start, range(THREADS)))


@pytest.mark.parametrize("own_streams", [False, True], ids=["one stream", "own streams"])
def test_threads_that_share_a_kernel_and_an_arena_get_their_own_results(s, own_streams):
    bump, arena = s.kernel(BUMP), s.arena()

    def work(me):
        stream, count = s.stream() if own_streams else None, len(DATA) - me
        for turn in range(25):
            with arena.frame() as frame:
                x, y = s.upload(DATA[:count], stream=stream), frame.empty(count, np.int32)
                for _ in range(4):
                    bump(x, me, threads=count, stream=stream)
                y.copy_from(x)
                bump(y, turn, threads=count, stream=stream)
                check(y, DATA[:count] + 4 * me + turn)

    in_threads(work)
    assert (arena.used, s.stats().bytes) == (0, 0)
    assert s.stats().created["buffer"] == THREADS * 25 * 2


def test_no_launch_on_a_shared_buffer_is_lost(s):
    bump, x = s.kernel(BUMP), s.upload(DATA)
    in_threads(lambda me: [bump(x, me, threads=len(x)) for _ in range(200)])
    check(x, DATA + 200 * sum(range(THREADS)))


def test_threads_make_every_type_of_resource_at_once(s):
    def work(me):
        uses = list(USES.values())
        with s.scope() as scope:
            for use in uses[me:] + uses[:me]:
                use(scope)

    in_threads(work)
    assert not s.stats().live


def test_threads_release_what_another_made_and_only_once(s):
    scope = s.scope()
    made = [scope, *(use(scope) for use in USES.values())]
    in_threads(lambda me: [resource.release() for resource in made[me:] + made[:me]])
    assert not s.stats().live


@pytest.mark.parametrize("rounds_before_the_end", [1, 5, 20])
def test_a_session_that_ends_under_its_threads_gives_released_errors(device, rounds_before_the_end):
    def work(me):
        with pytest.raises(gpu.ReleasedError):
            for turn in range(100_000):
                if me == 0 and turn == rounds_before_the_end:
                    session.release()
                with arena.frame() as frame:
                    x = (frame if me % 2 else session).upload(DATA)
                    bump(x, me, threads=len(x), stream=session.stream() if me > 5 else None)
                    check(x, DATA + me)

    with watch(device) as seen, gpu.session(device) as session:
        bump, arena = session.kernel(BUMP), session.arena()
        in_threads(work)
    seen.assert_clean()
