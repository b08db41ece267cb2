"""Every type of resource gives its driver objects back, however it ends."""

import gc
import importlib
import pkgutil

import numpy as np
import pytest

from saferes import gpu
from saferes.lifetime.resource import Resource
from tests.support.programs import run
from tests.witness import cuda, watch
from tests.witness.features import FEATURES, make_contexts, session_for
from tests.witness.uses import DATA, USES

# Events and timers share the session's events, and trim() empties an arena with no open frame.
HOLD_NOTHING_AFTER_TRIM = {"Arena", "Event", "Param", "Timer"}
GO_WHEN_DROPPED = {
    "Buffer",
    "DeviceStruct",
    "Event",
    "Graph",
    "Image",
    "Kernel",
    "Program",
    "Stream",
}
TESTED_ELSEWHERE = {
    "Session": "every test here",
    "DefaultStream": "it ends only with its session",
    "Owner": "tests/lifetime",
    "SessionResource": "a base class",
    "Shaped": "a base class",
    "DeviceData": "a base class",
    "Symbol": "a view of its program, in tests/structs/test_device_pointers.py",
}


def held(session, seen):
    """The driver's objects, less the memory and the events that a session keeps for reuse."""
    session.synchronize()
    session.trim()
    return {kind: count for kind, count in seen.live.items() if kind != "event"}


@pytest.fixture
def watched(device):
    with watch(device) as seen, gpu.session(device) as session:
        yield session, seen
    seen.assert_clean()


@pytest.fixture
def no_cycle_collection():
    gc.disable()
    yield
    gc.enable()


def test_every_resource_type_has_a_release_test():
    """The drop-in modules follow their bindings' types, and have tests of their own."""
    packages = ("saferes.lifetime", "saferes.runtime")
    for package in map(importlib.import_module, packages):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    found = [Resource]
    for cls in found:
        found += cls.__subclasses__()
    names = {cls.__name__ for cls in found[1:] if cls.__module__.startswith(packages)}
    assert names == {*USES, *TESTED_ELSEWHERE}


@pytest.mark.parametrize("name", USES)
def test_the_end_of_the_owner_releases(watched, name):
    session, seen = watched
    before = held(session, seen)
    with session.scope() as scope:
        resource = USES[name](scope)
        assert type(resource).__name__ == name
        assert (held(session, seen) != before) == (name not in HOLD_NOTHING_AFTER_TRIM)
    assert resource.released
    assert held(session, seen) == before
    assert not session.stats().live


@pytest.mark.parametrize("name", USES)
def test_its_own_block_releases(watched, name):
    session, seen = watched
    before = held(session, seen)
    with USES[name](session) as resource:
        pass
    resource.release()
    with pytest.raises(gpu.ReleasedError), resource:
        pass
    assert held(session, seen) == before


@pytest.mark.parametrize("name", sorted(GO_WHEN_DROPPED | {"HostBuffer", "Mirror"}))
def test_the_last_reference_releases(watched, name, no_cycle_collection):
    session, seen = watched
    before = held(session, seen)
    USES[name](session)
    assert held(session, seen) == before
    assert not session.stats().live


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_leaves_nothing_past_its_scope(device, name):
    make_contexts(device)
    with watch(device) as seen, session_for(name, device) as session:
        rounds = []
        for _ in range(2):  # The session keeps its samplers, and its kernel for strided copies.
            with session.scope() as scope:
                FEATURES[name](scope)
            rounds.append(held(session, seen))
            assert (session.stats().live, seen.live_bytes) == ({}, 0)
        assert rounds[0] == rounds[1]
        assert not {"mem", "array", "texture", "surface"} & set(rounds[0])
    seen.assert_clean()


def test_an_arena_takes_its_slabs_along(watched):
    session, seen = watched
    with session.arena(1 << 20):
        assert seen.live_bytes >= 1 << 20
    session.synchronize()
    assert seen.live_bytes == 0


def test_a_saved_traceback_pins_nothing(device, no_cycle_collection):
    def work():
        with gpu.session(device) as session:
            raise ValueError([use(session) for use in USES.values()])

    with watch(device) as seen, pytest.raises(ValueError) as saved:
        work()
    assert all(resource.released for resource in saved.value.args[0])
    seen.assert_clean()


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda s: s.kernel("__kernel void k(__global int *x) { x[0] = ; }"), gpu.CompileError),
        (lambda s: USES["Kernel"](s)(s.zeros(4, np.float64), 1, threads=4), gpu.ArgumentError),
        (lambda s: s.upload(DATA).download(np.empty(3, np.int32)), gpu.ArgumentError),
        (lambda s: s.empty(1 << 50, np.uint8), gpu.OutOfMemoryError),
    ],
    ids=["compile", "launch", "copy", "allocate"],
)
def test_the_traceback_of_our_own_error_pins_nothing(device, mistake, error, no_cycle_collection):
    with watch(device) as seen, pytest.raises(error) as saved, gpu.session(device) as session:
        mistake(session)
    assert saved.tb is not None
    seen.assert_clean()


def test_a_leak_on_purpose_is_noticed(device, monkeypatch):
    with watch(device) as seen, gpu.session(device) as session:
        backend = session._state.backend
        session.upload(DATA)
        monkeypatch.setattr(backend, "close", lambda *kept: None)
    assert not session.stats().live
    with pytest.raises(AssertionError, match="still holds"):
        seen.assert_clean()
    assert seen.live_bytes >= DATA.nbytes
    type(backend).close(backend)


def test_cuda_memory_is_gone_by_the_drivers_own_account(cuda_device):
    ordinal = cuda_device.handle
    gpu.stats()
    before = cuda.pool_used_bytes(ordinal)
    with gpu.session(cuda_device) as session:
        kept = [use(session) for use in USES.values()]
        with session.empty(64 << 20, np.uint8) as large, large.native() as address:
            assert cuda.is_allocated(address, ordinal)
            assert cuda.pool_used_bytes(ordinal) >= before + large.nbytes
        pinned = session.pinned(4 << 20, np.uint8).array.ctypes.data
    gpu.stats()
    assert all(resource.released for resource in kept)
    assert cuda.pool_used_bytes(ordinal) <= before
    assert not cuda.is_allocated(pinned, ordinal)


def test_closed_sessions_leave_the_driver_no_context(device):
    """A driver can keep a context that the witness saw released. NVIDIA's hold descriptors."""
    source = """
        import contextlib, os
        from saferes import gpu
        from tests.witness.uses import USES

        for _ in range(4):
            with gpu.session() as s:
                kept, lacks = [], () if s.device.has_images else [gpu.UnsupportedError]
                for use in USES.values():
                    with contextlib.suppress(*lacks):
                        kept.append(use(s))
            print(len(os.listdir("/proc/self/fd")))
    """
    descriptors = run(source, device=device).stdout.split()
    assert descriptors == descriptors[:1] * 4


def test_a_session_lets_go_of_the_primary_context(cuda_device):
    source = f"""
        from saferes import gpu
        from tests.witness.cuda import primary_context_active

        with gpu.session() as s:
            s.zeros(4, "i4").download()
            print(primary_context_active({cuda_device.handle}))
        print(primary_context_active({cuda_device.handle}))
    """
    assert run(source, device=cuda_device).stdout.split() == ["True", "False"]
