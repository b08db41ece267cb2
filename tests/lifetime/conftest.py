import pytest

from saferes.lifetime.owner import owner


@pytest.fixture
def root():
    with owner() as root:
        yield root


@pytest.fixture
def freed():
    """The values that `adopt` has released, in order."""
    return []


@pytest.fixture
def adopt(freed):
    """`adopt(scope, value)`; the release of an exception raises it."""

    def release(value):
        freed.append(value)
        if isinstance(value, BaseException):
            raise value

    return lambda scope, value, **options: scope.adopt(value, release, kind="thing", **options)
