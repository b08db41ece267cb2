"""Resets, destroyed contexts and sticky faults."""

import pytest

from tests.cuda_dropin.endings import ENDINGS
from tests.cuda_dropin.rig import Rig, run_python


@pytest.mark.parametrize("name", ENDINGS)
def test_on_the_simulator(name):
    ENDINGS[name](Rig("simulator"))


@pytest.mark.cuda
@pytest.mark.parametrize("name", ENDINGS)
def test_on_a_gpu(name):
    assert run_python("-m", "tests.cuda_dropin.endings", name).stderr == ""
