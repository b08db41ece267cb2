"""Each test makes a mistake, reads the advice, follows it, and checks what comes of that."""

import pytest

from saferes import gpu
from tests.support import devices


@pytest.fixture(scope="module")
def s(device):
    """One session for a whole file, so that its kernels are compiled once."""
    with gpu.session(device, borrow=devices.shared_context(device)) as session:
        yield session


@pytest.fixture(scope="module")
def k(s, request):
    """The program of the file's `SOURCE` and `STRUCTS`."""
    return s.program(request.module.SOURCE, structs=getattr(request.module, "STRUCTS", ()))
