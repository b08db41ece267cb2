import pytest

from saferes import gpu
from tests.faults.intruders import ImagingProgram
from tests.witness import watch


@pytest.fixture
def s(device):
    """Here the driver must hold nothing once the session has ended."""
    with watch(device) as seen:
        with gpu.session(device) as session:
            yield session
        gpu.stats()  # Releases the exports that have been dropped.
    seen.assert_clean()


@pytest.fixture
def imaging(device):
    with ImagingProgram.watched(device) as program:
        yield program


@pytest.fixture
def affordable(device, pytestconfig):
    """Thins out a list of runs that each open a session, where a context is slow to make."""
    slow = (device.backend, device.kind) == ("opencl", "gpu")
    step = 31 if slow and not pytestconfig.getoption("thorough") else 1
    return lambda runs: runs[::-step]
