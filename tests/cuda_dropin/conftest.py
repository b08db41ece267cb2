import pytest

from saferes.lifetime.owner import owner
from tests.cuda_dropin.rig import TARGETS, Rig


@pytest.fixture(scope="module", params=TARGETS)
def target(request):
    with Rig(request.param).primary_context():  # Starting it for each test would be slow.
        yield request.param


@pytest.fixture
def cuda(target):
    """A rig with the primary context current, in a scope that clears up after the test."""
    with Rig(target).primary_context() as rig, owner() as rig.scope:
        yield rig
