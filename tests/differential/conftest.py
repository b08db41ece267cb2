import pytest

from saferes import gpu
from tests.support import devices


@pytest.fixture(scope="module")
def reference():
    able = (d for d in devices.present() if d.backend == "opencl" and d.has_float64)
    with gpu.session(min(able, key=lambda device: devices.label(device) != "pocl")) as session:
        yield session
