import collections
import functools
import gc
import itertools
import queue
import random
import re
import tracemalloc

import numpy as np
import pytest

from saferes import gpu
from saferes.leaks import LeakWarning
from tests.leaks.things import Thing, line_of


def rates(error):
    objects, nbytes = re.search(r"\+([\d.]+) objects?, ([\d.]+ \w+) per round", str(error)).groups()
    return float(objects), nbytes


def first_alarm(step, rounds, **options):
    """The round at which `watch` raises, and its error."""
    done = 0
    with pytest.raises(gpu.LeakError) as caught:
        for done in gpu.watch(rounds, **options):
            step(done)
    return done + 1, caught.value


def stays_quiet(step, rounds=5000, **options):
    done = 0
    for index in gpu.watch(range(rounds), **options):
        step(index)
        done += 1
    return done == rounds


def test_finds_one_event_leaked_every_tenth_round_within_500_rounds(s):
    kept = []

    def step(index):
        x = s.zeros(16, np.float32)
        event = s.event()  # leaks
        if index % 10 == 0:
            kept.append(event)
        x.download()

    rounds, error = first_alarm(step, itertools.count())
    assert rounds <= 500
    assert f"{line_of('leaks')}  event: +" in str(error)
    assert "buffer" not in str(error)
    assert rates(error)[0] == pytest.approx(0.1, rel=0.1)


def test_frames_and_rebound_names_stay_quiet(s):
    arena, last = s.arena(), {}

    def step(index):
        last["x"] = s.empty(1 + index % 97, np.float32)
        with arena.frame() as frame:
            frame.empty(1 + index, np.float32)

    assert stays_quiet(step, 700)


@pytest.mark.parametrize("phase", range(10))
def test_finds_a_leak_beside_a_queue_on_the_same_line(root, phase):
    recent, kept = [], []

    def step(index):
        recent.append(Thing(root, 1000))
        if index % 10 == phase:
            kept.append(recent[-1])
        del recent[:-50]

    rounds, error = first_alarm(step, range(10_000))
    assert rounds <= 500
    assert rates(error)[0] == pytest.approx(0.1, rel=0.1)


def test_finds_a_leak_among_thousands_of_resident_objects(root):
    kept = [Thing(root) for _ in range(5000)]
    rounds, error = first_alarm(lambda _: kept.extend([Thing(root, 512)] * 2), itertools.count())
    assert rounds <= 500
    assert rates(error) == (1, "512 B")


@pytest.mark.parametrize("rounds", [32, 50, 100, 333, 479, 480, 485])
@pytest.mark.parametrize("form", [range, lambda n: (i for i in range(n))])
def test_judges_a_short_loop_at_its_end(root, rounds, form):
    kept = []
    done, error = first_alarm(lambda _: kept.append(Thing(root, 2048)), form(rounds))
    assert (done, rates(error)) == (rounds, (1, "2.0 KiB"))


def test_finds_a_leak_that_starts_late(root):
    kept = []

    def step(index):
        if index >= 50_000 and index % 10 == 0:
            kept.append(Thing(root))

    assert 50_000 < first_alarm(step, range(60_000))[0] <= 50_500


def test_finds_a_slow_leak(root):
    kept = []
    rounds, error = first_alarm(lambda i: i % 1000 or kept.append(Thing(root)), range(100_000))
    assert rounds < 10_000
    assert rates(error)[0] == pytest.approx(0.001, rel=0.3)


@pytest.mark.parametrize("seed", range(10))
def test_finds_a_leak_that_comes_at_random(root, seed):
    kept, chance = [], random.Random(seed)
    rounds, _ = first_alarm(
        lambda _: chance.random() < 0.1 and kept.append(Thing(root)), range(9999)
    )
    assert rounds < 1000


def test_finds_one_object_that_keeps_getting_larger(root):
    held = {}
    _, error = first_alarm(lambda i: held.update(log=Thing(root, 100 * i)), range(1000))
    assert rates(error) == (0, "100 B")


def test_finds_handles_that_a_bounded_queue_drops_without_releasing(root):
    recent = collections.deque(maxlen=1000)
    rounds, _ = first_alarm(lambda _: recent.append(root.adopt(1, id, kind="decoder")), range(9999))
    assert rounds > 1000  # Until the queue is full, it still holds every one.


@pytest.mark.parametrize("size", [1, 50, 200, 400])
def test_a_cache_that_fills_stays_quiet(root, size):
    cache = {}
    assert stays_quiet(lambda i: i % size in cache or cache.update({i % size: Thing(root)}))


@pytest.mark.parametrize("keys", [30, 100, 400])
@pytest.mark.parametrize("seed", range(3))
def test_a_cache_that_fills_at_random_stays_quiet(root, keys, seed):
    cache, chance = {}, random.Random(seed)
    assert stays_quiet(lambda _: cache.setdefault(chance.randrange(keys), Thing(root)))


def test_a_cache_that_evicts_at_random_stays_quiet(root):
    cache, chance = {}, random.Random(0)
    assert stays_quiet(lambda _: cache.update({chance.randrange(200): Thing(root)}), 20_000)


@pytest.mark.parametrize("length", [1, 16, 100, 300, 400])
def test_a_list_of_recent_results_stays_quiet(root, length):
    recent = []

    def step(_):
        recent.append(Thing(root, 64))
        del recent[:-length]

    assert stays_quiet(step)


@pytest.mark.parametrize("rounds", [100, 4000])
def test_bounded_containers_stay_quiet_however_long_they_take_to_fill(root, rounds):
    recent, waiting = collections.deque(maxlen=2000), queue.Queue(3000)
    cached = functools.lru_cache(1500)(lambda _: Thing(root))

    def step(index):
        recent.append({"index": index, "result": (Thing(root),)})
        if waiting.full():
            waiting.get()
        waiting.put(Thing(root))
        cached(index)

    assert stays_quiet(step, rounds)


@pytest.mark.parametrize("period", [2, 37, 72, 73, 74, 100, 146, 250, 400])
def test_a_sawtooth_stays_quiet(root, period):
    batch, held = [], {}

    def step(index):
        if index % period == 0:
            batch.clear()
        batch.append(Thing(root, 64))
        held["sized"] = Thing(root, index % period)

    assert stays_quiet(step)


def test_garbage_that_is_not_yet_collected_stays_quiet(root):
    def step(_):
        cycle = [Thing(root)]
        cycle.append(cycle)

    thresholds = gc.get_threshold()
    gc.set_threshold(10**9)
    try:
        assert stays_quiet(step, 1000)
    finally:
        gc.set_threshold(*thresholds)


def test_warmup_lets_a_slow_cache_fill(root):
    def filling():
        cache = []
        return lambda index: index < 900 and cache.append(Thing(root))

    assert "warmup=" in str(first_alarm(filling(), range(3000))[1])
    assert stays_quiet(filling(), warmup=900)


def test_warn_gives_one_warning_for_each_line_and_finishes_the_loop(root):
    kept = []
    with pytest.warns(LeakWarning) as caught:
        for index in gpu.watch(range(5000), on_leak="warn"):  # loop
            kept.append(Thing(root))  # early
            if index > 1000:
                kept.append(Thing(root, kind="buffer"))  # late
    assert index == 4999
    early, late = caught
    assert line_of("early") in str(early.message)
    assert line_of("late") in str(late.message)
    assert f"{early.filename}:{early.lineno}".endswith(line_of("loop"))


def test_takes_items_only_as_the_loop_asks_for_them():
    source = iter("abcd")
    assert next(gpu.watch(source)) == "a"
    assert list(gpu.watch(source)) == ["b", "c", "d"]
    assert list(gpu.watch([])) == []


def test_history_is_bounded():
    rounds = gpu.watch(itertools.count())
    tracemalloc.start()
    try:
        sizes = []
        for count in (20_000, 200_000):
            collections.deque(itertools.islice(rounds, count), maxlen=0)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 100_000  # Keeping every sample would take about 1 MB.


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ([100], {}, "range"),
        ([[]], {"on_leak": "ignore"}, '"raise" or "warn"'),
        ([[]], {"warmup": -1}, "warmup"),
        ([[]], {"warmup": 1.5}, "warmup"),
    ],
)
def test_bad_arguments_are_refused_before_the_loop(arguments, options, cause):
    with pytest.raises(gpu.ArgumentError, match=cause):
        gpu.watch(*arguments, **options)
