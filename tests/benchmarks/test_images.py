from benchmarks.harness import Effort
from benchmarks.images.__main__ import measure


def test_every_contender_gives_the_right_result(device):
    results = list(measure(device, 16, Effort(seconds=0, fewest_turns=1, most_turns=1)))
    assert len(results) >= 7
    assert [(row.title, *(o.problem for o in both)) for row, _, *both in results] == [
        (row.title, None, None) for row, *_ in results
    ]
