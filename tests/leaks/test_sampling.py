"""The verdict does not depend on when the watcher runs out of time for samples."""

import pytest

from saferes.leaks.running.piles import Moment, Piles
from saferes.leaks.running.verdicts import accusations
from tests.leaks.things import Thing

ROUNDS, WORK = 100, 780


def accused(s, rounds_sampled, rounds_leaking):
    """A model makes 24 temporaries on the line that leaks, and a first pass leaves 19 there."""

    def make(count):
        return [Thing(s, 1 << 16) for _ in range(count)]

    def sample(made):
        records = [thing._record for thing in (*kept, *passing)]
        piles.sample(Moment(made, 0, 0), records, "the loop")

    piles, kept, passing = Piles(Moment(0, 0, 0)), [], make(24)
    for index, count in enumerate((2, 1, 8, 8), 1):
        kept += make(count)
        sample(index * WORK / 4)
    for index in range(2, ROUNDS + 1):
        kept += make(index <= rounds_leaking)
        if index == rounds_sampled:
            passing.clear()
        if index <= rounds_sampled or index == ROUNDS:
            sample(index * WORK)
    return [len(accusation.records) for accusation in accusations(piles).values()]


@pytest.mark.parametrize("rounds_sampled", [2, 10, 20, 35, 50, 65, 80])
def test_a_leak_among_temporaries_is_found_and_a_warm_up_is_not(s, rounds_sampled):
    assert accused(s, rounds_sampled, ROUNDS) == [19 + ROUNDS - 1]
    assert accused(s, rounds_sampled, 0) == []
