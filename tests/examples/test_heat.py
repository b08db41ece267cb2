import numpy as np
import pytest

from examples import heat
from tests.support import programs


@pytest.mark.parametrize("replay", [False, True], ids=["eager", "replayed"])
def test_the_plate_matches_numpy_and_nothing_stays(s, replay):
    heater, powers = np.random.default_rng(0).random((13, 13)), [3.0, 0.0, -1.0, 7.5]
    before = s.stats().live
    plate, _ = heat.solve(s, heater, powers, replay)
    np.testing.assert_allclose(plate, heat.solve_in_numpy(heater, powers), rtol=1e-4)
    assert s.stats().live == before


def test_the_reference_decays_a_sine_mode_at_its_known_rate():
    wave = np.sin(np.linspace(0, np.pi, 11))
    mode, per_step = np.outer(wave, wave), 1 - 4 * heat.RATE * (1 - np.cos(np.pi / 10))
    expected = 2 * mode * per_step**heat.STEPS
    np.testing.assert_allclose(heat.solve_in_numpy(mode, [2]), expected, atol=1e-12)


def test_the_command_reports_both_ways(device):
    source = "from examples.heat import main; import sys; sys.argv[1:] = {}; main()"
    result = programs.run(source.format(["--size", "12", "--rounds", "3"]), device=device)
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["3", "eager:", "replayed:"]
    assert not result.stderr
