"""The observer of `cuda.bindings`, where it needs no GPU. See also endings.py."""

import os

import pytest

from saferes.lifetime.ledger import stats
from saferes.lifetime.owner import owner
from saferes.lifetime.record import call_once
from saferes.lifetime.sites import PACKAGE_FOLDER
from tests.cuda_dropin.rig import Rig, observe, ok, run_python


@pytest.fixture
def rig():
    with Rig("simulator").primary_context() as rig:
        observe(rig.raw, rig.tracker)
        yield rig


def as_the_backend(expression, **names):
    file = os.path.join(PACKAGE_FOLDER, "backends", "cuda", "api.py")
    return eval(compile(expression, file, "eval"), {"call_once": call_once, **names})


def test_the_backends_calls_are_not_counted(rig):
    before = stats().live["context"]
    ok(rig.raw.cuDevicePrimaryCtxRetain(0))
    for release in ("raw.cuDevicePrimaryCtxRelease(0)", "call_once(release, [0])"):
        as_the_backend("raw.cuDevicePrimaryCtxRetain(0)", raw=rig.raw)
        assert stats().live["context"] == before + 1
        as_the_backend(release, raw=rig.raw, release=rig.raw.cuDevicePrimaryCtxRelease)
        assert stats().live["context"] == before + 1
    ok(rig.raw.cuDevicePrimaryCtxRelease(0))
    assert stats().live["context"] == before


def test_a_free_given_to_adopt_is_seen(rig):
    before = stats().live["buffer"]
    with owner() as scope:
        scope.adopt(ok(rig.raw.cuMemAlloc(64)), rig.raw.cuMemFree, kind="scratch")
        assert stats().live["buffer"] == before + 1
    assert stats().live["buffer"] == before


def test_a_failure_to_count_does_not_reach_the_program(rig):
    rig.tracker.tables = None
    assert rig.knows(ok(rig.raw.cuMemAlloc(64)))


def test_the_real_modules_are_patched_in_place_and_only_once():
    script = """
import inspect, sys
from saferes.leaks import observe
observe(), observe()
assert "cuda.bindings.driver" not in sys.modules
from cuda.bindings import driver, runtime
raw = driver.cuMemAlloc.__wrapped__
assert not hasattr(raw, "__wrapped__")
import saferes.cuda.driver
print(driver.cuMemAlloc.__wrapped__ is raw, saferes.cuda.driver.cuMemAlloc.__wrapped__ is raw)
print(inspect.signature(runtime.cudaFree))
"""
    assert run_python("-c", script).stdout.split() == ["True", "True", "(devPtr)"]
