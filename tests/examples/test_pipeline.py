import numpy as np
import pytest

from examples import pipeline
from tests.support import programs

LENGTH = 100
WEIGHTS = np.array([1, -2, 3], np.float32)


def signal(count):
    return np.random.default_rng(count).integers(-99, 99, (count, LENGTH)).astype(np.float32)


def in_numpy(batch):
    return np.convolve(batch, WEIGHTS)[:LENGTH].tolist()


@pytest.mark.parametrize(("streams", "count"), [(1, 3), (2, 0), (2, 1), (2, 7)])
def test_results_match_numpy_in_order(s, streams, count):
    slots, batches = [pipeline.Slot(s, LENGTH) for _ in range(streams)], signal(count)
    results = list(pipeline.filtered(s.kernel(pipeline.SOURCE), s.upload(WEIGHTS), slots, batches))
    assert [result.tolist() for result in results] == [in_numpy(batch) for batch in batches]


def test_one_slot_finishes_while_the_other_is_held_up(s, stall):
    fir, taps, batches = s.kernel(pipeline.SOURCE), s.upload(WEIGHTS), signal(2)
    held, free = slots = [pipeline.Slot(s, LENGTH) for _ in range(2)]
    list(pipeline.filtered(fir, taps, slots, np.zeros_like(batches)))  # A first launch may wait.
    with stall(held.stream):
        held.start(fir, taps, batches[0])
        free.start(fir, taps, batches[1])
        assert free.result().tolist() == in_numpy(batches[1])
        assert not s.event(held.stream).done
    assert held.result().tolist() == in_numpy(batches[0])


def test_the_command_reports_both_ways(device):
    source = "from examples.pipeline import main; import sys; sys.argv[1:] = {}; main()"
    result = programs.run(source.format(["--batches=3", "--length=64", "--taps=8"]), device=device)
    assert result.stdout.count("agrees with NumPy") == 2
    assert not result.stderr
