import importlib
import os

import pytest

from tests.frameworks.libraries import CuPyArrays, OpenCLArrays, TorchArrays
from tests.support import devices

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_generate_tests(metafunc):
    if "lib" in metafunc.fixturenames:
        pairs = [
            (device, kind)
            for device in devices.present()
            for kind in ([TorchArrays, CuPyArrays] if device.backend == "cuda" else [OpenCLArrays])
            if "stall" not in metafunc.fixturenames or devices.can_stall(device)
        ]
        ids = [f"{devices.label(device)}-{kind.__name__}" for device, kind in pairs]
        metafunc.parametrize("lib", pairs, ids=ids, indirect=True)


@pytest.fixture
def lib(request):
    """An array library, with a session `lib.s` on its device."""
    device, kind = request.param
    library = kind(device)
    with library.s:
        yield library


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def cupy(cuda_device):
    return importlib.import_module("cupy")
