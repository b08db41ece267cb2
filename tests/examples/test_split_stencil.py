import types

import numpy as np
import pytest

from examples import split_stencil
from saferes import gpu
from tests.support import devices, programs


@pytest.fixture(params=devices.present(), ids=devices.label)
def other(request):
    with gpu.session(request.param, borrow=devices.shared_context(request.param)) as session:
        yield session


@pytest.mark.parametrize(("shape", "steps"), [((9, 13), 7), ((14, 8), 4), ((3, 4), 2)], ids=str)
def test_every_pair_of_devices_matches_numpy_and_nothing_stays(s, other, shape, steps):
    plate = np.random.default_rng(0).random(shape, np.float32)
    before = s.stats().live, other.stats().live
    found = split_stencil.solve(s, other, plate, steps)
    np.testing.assert_allclose(found, split_stencil.solve_in_numpy(plate, steps), atol=1e-5)
    assert (s.stats().live, other.stats().live) == before


def test_the_reference_decays_a_sine_mode_at_its_known_rate():
    wave = np.sin(np.linspace(0, np.pi, 11))
    mode, per_step = np.outer(wave, wave), 1 - 4 * split_stencil.RATE * (1 - np.cos(np.pi / 10))
    expected = 1 + mode * per_step**5
    np.testing.assert_allclose(split_stencil.solve_in_numpy(1 + mode, 5), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("present", "chosen"),
    [("A B C", "A B"), ("A Oclgrind B", "A B"), ("Oclgrind A", "A A"), ("Oclgrind", "- -")],
)
def test_the_default_is_the_first_two_that_are_not_simulated(monkeypatch, present, chosen):
    found = [types.SimpleNamespace(name=name, has_compiler=True) for name in present.split()]
    monkeypatch.setattr(gpu, "devices", lambda: found)
    assert [d.name if d else "-" for d in split_stencil.default_devices()] == chosen.split()


def run(*arguments):
    arguments = ["--size=10", "--steps=3", *arguments]
    result = programs.run(f"from examples.split_stencil import main; main({arguments})")
    assert not result.stderr
    *halves, verdict = result.stdout.splitlines()
    assert "from NumPy after 3 steps" in verdict
    return [line.partition(" half on ")[2] for line in halves]


def test_the_command_names_the_devices_that_it_chose():
    assert run() == [str(d or devices.present()[0]) for d in split_stencil.default_devices()]


def test_the_command_takes_a_backend_and_an_index(device):
    best = devices.present()[0]
    index = devices.present().index(device)
    assert run("--devices", best.backend, str(index)) == [str(best), str(device)]


def test_the_command_notices_a_wrong_result(monkeypatch):
    monkeypatch.setattr(split_stencil, "SOURCE", split_stencil.SOURCE.replace("i + 1", "i - 1"))
    with pytest.raises(SystemExit, match="differs from NumPy"):
        split_stencil.main(["--size=10", "--steps=3"])
