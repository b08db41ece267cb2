import pytest

from saferes import gpu
from tests.witness import watch


@pytest.fixture
def s(device):
    """Here the driver must hold nothing once the session has ended."""
    with watch(device) as seen:
        with gpu.session(device) as session:
            yield session
        gpu.stats()  # Releases the exports that have been dropped.
    seen.assert_clean()
