import pytest

from tests.structs.support import TARGETS


@pytest.fixture(params=TARGETS)
def target(request):
    return TARGETS[request.param]
