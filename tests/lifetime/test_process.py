"""Exit and fork."""

import pytest

from tests.support.programs import needs_fork, run

LEFT_OPEN = """
from saferes.lifetime.owner import owner

def release(value):
    print(value)
    assert value != "bad", "stuck"

for values in (["a", "bad", "b"], ["c"]):
    root = owner(name=values[0])
    for value in values:
        root.adopt(value, release, kind="thing")
"""


@pytest.mark.parametrize("action", ["default", "error"])
def test_open_owners_are_closed_and_reported_at_exit(action):
    result = run(LEFT_OPEN, "-W", action)
    assert result.stdout.split() == ["c", "b", "bad", "a"]
    assert "ResourceWarning: owner 'a' was never closed" in result.stderr
    assert "ResourceWarning: owner 'c' was never closed" in result.stderr
    assert "AssertionError: stuck" in result.stderr
    assert "Traceback" not in result.stderr


@needs_fork
def test_a_forked_child_frees_only_its_own():
    result = run(
        """
        import os, sys
        from saferes.errors import UnsupportedError
        from saferes.lifetime.ledger import stats
        from saferes.lifetime.owner import owner

        with owner() as root:
            handle = root.adopt("the parent's", print, kind="thing")
            if os.fork() == 0:
                assert not stats().live
                try:
                    handle.value
                except UnsupportedError as error:
                    print("spawn" in str(error))
                with owner() as own:
                    own.adopt("the child's", print, kind="thing")
                sys.exit()
            assert os.wait()[1] == 0
        """
    )
    assert result.stdout.splitlines() == ["True", "the child's", "the parent's"]
