"""A short run of the state machine. `python -m tests.model` makes long ones."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.model import machine
from tests.model.driver import ACTIONS
from tests.support import devices, programs
from tests.witness.base import Witness

# Sabotage needs a device that the machine can stall, and that a fault does not ruin.
POCL = [device for device in devices.present() if devices.label(device) == "pocl"][:1]


def test_a_plain_session_follows_the_model(device):
    tally = machine.run(device, 3000, seed=1)
    done = {name for name, outcome in tally.outcomes if outcome == "done"}
    refused = {name for name, outcome in tally.outcomes if outcome == "refused"}
    assert len(done) >= 0.8 * len(set(ACTIONS))
    assert len(refused) >= 10


@pytest.mark.parametrize(("debug", "limited"), [(True, False), (False, True), (True, True)])
def test_debugging_and_a_memory_limit_follow_the_model(device, debug, limited):
    assert machine.run(device, 700, seed=2, debug=debug, limited=limited).steps >= 700


@pytest.mark.interpreted
@pytest.mark.parametrize("pocl", POCL, ids=devices.label)
@pytest.mark.parametrize(
    "sabotage",
    [
        'Usage, "_follow", lambda usage, stream, conflicts: None',
        'TakeParams, "run", lambda step, queue: None',
        'Recording, "need", lambda recording, record: recording.needs.update({record: None})',
    ],
    ids=["streams are not ordered", "params are not read", "graphs keep nothing alive"],
)
def test_the_machine_notices_sabotage(pocl, sabotage):
    """In a process of its own, because a sabotaged session can write to freed host memory."""
    source = f"""
        import os
        from unittest import mock

        from saferes import gpu
        from saferes.runtime.launch.graph import TakeParams
        from saferes.runtime.ordering.recording import Recording
        from saferes.runtime.ordering.usage import Usage
        from tests.model import machine

        with gpu.session() as s:
            device = s.device
        mock.patch.object({sabotage}).start()
        try:
            for seed in range(3, 13):  # Whether a race shows depends on the machine's load.
                machine.run(device, 10_000, seed=seed)
        except (AssertionError, gpu.ReleasedError):
            print("noticed", flush=True)
            os._exit(0)
    """
    assert programs.run(source, device=pocl, timeout=280).stdout == "noticed\n"


@pytest.mark.parametrize("pocl", POCL, ids=devices.label)
@pytest.mark.parametrize(
    ("victim", "name"),
    [(machine.Machine, "_check_what_is_cheap"), (Witness, "assert_clean")],
    ids=["in a step", "at the end"],
)
def test_a_fault_that_shows_only_once_is_reported_as_itself(monkeypatch, pocl, victim, name):
    def fail_once(*args):
        monkeypatch.undo()
        raise AssertionError("a race")

    monkeypatch.setattr(victim, name, fail_once)
    with pytest.raises(AssertionError, match="a race") as caught:
        machine.run(pocl, 700, seed=5)
    assert "the last calls" in caught.value.__notes__[0]


def test_a_campaign_prints_the_steps_that_it_ran():
    command = [sys.executable, "-m", "tests.model", "--steps", "200", "--seed", "4"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(result.stdout.partition(" steps in ")[0].split()[-1].replace(",", "")) >= 200
