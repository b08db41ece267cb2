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
    assert "events, +" in str(error) and f"{line_of('leaks')}   event = " in str(error)
    assert "held by  kept[…]" in str(error)
    assert "buffer" not in str(error)
    assert rates(error)[0] == pytest.approx(0.1, rel=0.1)


def test_frames_and_rebound_names_stay_quiet(s):
    arena, last = s.arena(), {}

    def step(index):
        last["x"] = s.empty(1 + index % 97, np.float32)
        with arena.frame() as frame:
            frame.empty(1 + index, np.float32)

    assert stays_quiet(step, 700)


def warmup(size, _):
    cache = []
    return lambda index, thing: index < size and cache.append(thing)


def random_cache(keys, chance):
    cache = {}
    return lambda _, thing: cache.setdefault(chance.randrange(keys), thing)


def recent_results(length, _):
    recent = []

    def keep(_, thing):
        recent.append(thing)
        del recent[:-length]

    return keep


def sawtooth(period, chance):
    batch, phase = [], chance.randrange(period)

    def keep(index, thing):
        if index % period == phase:
            batch.clear()
        batch.append(thing)

    return keep


def leak(every, chance):
    kept, phase = [], chance.randrange(every)
    return lambda index, thing: index % every == phase and kept.append(thing)


def on_one_line(root, seed, *uses):
    """A step that makes one resource for each (use, size), as a helper function would."""
    chance = random.Random(seed)
    keepers = [use(size, chance) for use, size in uses]
    return lambda index: [keep(index, Thing(root, 1000)) for keep in keepers]


@pytest.mark.parametrize("size", [20, 100, 200, 300])
@pytest.mark.parametrize("use", [warmup, recent_results, sawtooth])
def test_finds_a_leak_that_shares_its_line_within_500_rounds(root, use, size):
    for seed in range(3):
        rounds, error = first_alarm(on_one_line(root, seed, (use, size), (leak, 10)), range(2000))
        assert rounds <= 500
        assert rates(error)[0] == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("use", [recent_results, sawtooth])
def test_finds_a_fast_leak_that_shares_its_line(root, use):
    rounds, error = first_alarm(on_one_line(root, 0, (use, 50), (leak, 1)), range(2000))
    assert rounds <= 500
    assert rates(error)[0] == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("cache", [warmup, random_cache])
@pytest.mark.parametrize("use", [recent_results, sawtooth])
def test_healthy_uses_that_share_a_line_stay_quiet(root, cache, use):
    for seed in range(3):
        assert stays_quiet(on_one_line(root, seed, (cache, 300), (use, 300)), 2000)


def test_a_sawtooth_stays_quiet_wherever_the_loop_enters_it(root):
    assert all(stays_quiet(on_one_line(root, seed, (sawtooth, 400)), 1000) for seed in range(12))


def test_releasing_older_resources_of_the_line_does_not_hide_its_leak(root):
    def make():
        return Thing(root)

    older, kept = [make() for _ in range(40)], []

    def step(index):
        if index == 450:
            older.clear()
        kept.append(make())

    assert first_alarm(step, range(2000))[0] <= 500


def test_finds_a_leak_that_starts_after_a_flat_stretch(root):
    kept = []
    rounds, _ = first_alarm(lambda i: i > 300 and kept.append(Thing(root)), range(2000))
    assert rounds < 1000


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


@pytest.mark.parametrize("keys", [30, 100, 200, 300, 500])
def test_a_cache_that_fills_at_random_stays_quiet(root, keys):
    for seed in range(10):
        assert stays_quiet(on_one_line(root, seed, (random_cache, keys)), 2500)


def test_a_cache_that_evicts_at_random_stays_quiet(root):
    cache, chance = {}, random.Random(0)
    assert stays_quiet(lambda _: cache.update({chance.randrange(200): Thing(root)}), 20_000)


@pytest.mark.parametrize("length", [1, 16, 100, 300, 400])
def test_a_list_of_recent_results_stays_quiet(root, length):
    assert stays_quiet(on_one_line(root, 0, (recent_results, length)))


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
