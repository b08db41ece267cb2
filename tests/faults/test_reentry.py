"""A call into saferes before every line of another, as a finalizer or a signal handler makes it.

Each run intrudes at its own share of the lines, so that one intrusion does not hide what the next
would find.
"""

import collections
import functools
import itertools

import numpy as np
import pytest

from saferes import gpu
from tests.faults.intruders import IMAGING_INTRUDERS, INTRUDERS, Program
from tests.faults.lines import at_line, lines_of, traced
from tests.witness import watch
from tests.witness.features import near_session
from tests.witness.uses import DATA

pytestmark = pytest.mark.interpreted


def pytest_generate_tests(metafunc):
    """That work is long, so the intruders take turns, unless with --thorough."""
    if "names" in metafunc.fixturenames:
        groups = [["download_strided"], [*IMAGING_INTRUDERS, "release", "trim"]]
        if metafunc.config.getoption("thorough"):
            groups = [[name] for name in (*IMAGING_INTRUDERS, *INTRUDERS)]
        metafunc.parametrize("names", groups, ids=lambda names: "all" if names[1:] else names[0])


def intrude_at(waiting, program, names, place):
    if waiting.get(place) is not None and next(waiting[place]):
        program.intrude(next(names))


def sweep(program, names, runs):
    s, turns = program.s, itertools.cycle(names)
    program.work()
    before = s.stats().live
    counts = collections.Counter(lines_of(program.work))
    places = list(counts)
    for start in range(runs):
        visits = {place: counts[place] for place in places[start::runs]}
        chosen = {  # The first, middle and last visit.
            place: map({0, count // 2, count - 1}.__contains__, itertools.count())
            for place, count in visits.items()
        }
        program.restock(3 * len(chosen) // len(names) * len({"release", "drop"} & {*names}))
        with traced(functools.partial(intrude_at, chosen, program, turns)):
            program.work()
    program.check()
    program.spare.clear()
    assert program.outcomes.total() > len(places)
    assert s.stats().live == before


@pytest.fixture
def runs(pytestconfig):
    return 97 if pytestconfig.getoption("thorough") else 7


@pytest.mark.parametrize("name", INTRUDERS)
def test_a_call_at_any_line_is_right_or_refused(s, name, runs):
    sweep(Program(s), [name], runs)


def test_so_it_is_among_images_views_and_other_sessions(imaging, names, runs):
    sweep(imaging, names, runs // 3)


def test_so_is_an_exact_frame_inside_another(device, runs):
    with watch(device) as seen, gpu.session(device, exact=True) as s:
        program = Program(s)
        sweep(program, ["frame"], runs // 3)
        assert program.arena.used == 0
    seen.assert_clean()


def test_a_strided_download_works_while_the_first_one_compiles(device, affordable, pytestconfig):
    def download_at(place):
        found = []
        with near_session(device) as s:
            view = s.upload(DATA)[::-2]
            with at_line(place, 1, lambda: found.append(view.download())):
                found.append(view.download())
        return found

    for _ in range(2):  # The first round does what a process does only once.
        with near_session(device) as s:
            view = s.upload(DATA)[::-2]
            cold, warm = (lines_of(view.download) for _ in range(2))
    places = [place for place in dict.fromkeys(cold) if place not in warm]
    every = 1 if pytestconfig.getoption("thorough") else 23
    runs = [download_at(place) for place in affordable(places[::every])]
    assert any(len(found) == 2 for found in runs)
    assert all(np.array_equal(array, DATA[::-2]) for found in runs for array in found)


def test_a_refused_call_changes_nothing_and_says_what_to_do(s):
    program = Program(s)
    before = s.stats()
    calls = [
        lambda: s.upload(DATA),
        lambda: program.log[1:],
        lambda: program.log.fill(0),
        program.arena.frame,
        program.replay,
        s.stream,
        s.event,
    ]
    with s._state.lock:
        for call in calls:
            with pytest.raises(gpu.UnsupportedError, match="finalizer or a signal handler"):
                call()
    after = s.stats()
    assert (after.live, after.created, after.bytes) == (before.live, before.created, before.bytes)
    program.intrude("download")
    program.check()
