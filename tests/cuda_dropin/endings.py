"""Tests that end or wreck a context. On a GPU, each runs in a process of its own."""

import sys
from types import ModuleType

import pytest

from saferes.errors import DeviceError, ReleasedError
from saferes.lifetime.ledger import records_below
from saferes.lifetime.owner import owner
from saferes.lifetime.record import PROCESS
from saferes.lifetime.release import release
from tests.cuda_dropin.rig import Rig, observe, ok
from tests.cuda_dropin.samples import SAMPLES, array_resource

OUTLIVE_A_CONTEXT = {"pool", "library", "graph"}


def losses(scope):
    return [(record.kind, record.lost_to) for record in records_below(scope._record)]


def a_reset_hides_nothing_and_nothing_is_freed_twice(cuda):
    with owner() as scope:
        ok(cuda.runtime.cudaFree(0))  # Starts the context.
        made = [(sample, sample.make(cuda)) for sample in SAMPLES]
        before = scope.stats().live
        ok(cuda.runtime.cudaDeviceReset())
        assert scope.stats().live == before
        survivors = [kind for kind, lost_to in losses(scope) if lost_to is None]
        assert {lost_to for _, lost_to in losses(scope)} == {None, "cudaDeviceReset"}
        assert set(survivors) == OUTLIVE_A_CONTEXT | {"buffer"}
        assert survivors.count("buffer") == 3  # The stream-ordered ones.
        for sample, handle in made:
            if sample.kind not in OUTLIVE_A_CONTEXT and "Async" not in sample.create:
                with pytest.raises(ReleasedError, match=r"endings.py:\d+, by cudaDeviceReset"):
                    sample.free(cuda, handle)
        fresh = ok(cuda.runtime.cudaMalloc(1000))
        assert scope.stats().live["buffer"] == before["buffer"] + 1
    assert len(cuda.frees) == len(survivors) + 1
    assert not cuda.knows(fresh)
    assert not scope.stats().live


def a_scope_ends_its_own_contexts_last(cuda):
    with owner():
        for _ in range(2):
            cuda.new_context()
            ok(cuda.driver.cuMemAlloc(64))
    assert cuda.frees == ["cuMemFree", "cuCtxDestroy"] * 2
    assert cuda.current() == 0


def a_destroyed_context_takes_only_its_own(cuda):
    with owner() as scope:
        first = cuda.new_context()
        ok(cuda.driver.cuStreamCreate(0))
        second = cuda.new_context()
        ok(cuda.driver.cuMemAlloc(64))
        ok(cuda.driver.cuCtxDestroy(int(second)))
        assert losses(scope) == [("context", None), ("stream", None), ("buffer", "cuCtxDestroy")]
        assert cuda.current() == int(first)
        with pytest.raises(ReleasedError):
            cuda.driver.cuCtxDestroy(second)
    assert cuda.frees == ["cuStreamDestroy", "cuCtxDestroy"]


def each_context_has_its_own_textures(cuda):
    with owner() as scope:
        textures = []
        for _ in range(2):
            cuda.new_context()
            sampling = array_resource(cuda), cuda.raw.CUDA_TEXTURE_DESC(), None
            textures.append(ok(cuda.driver.cuTexObjectCreate(*sampling)))
        assert scope.stats().live["texture"] == 2
        ok(cuda.driver.cuCtxPopCurrent())
        ok(cuda.driver.cuTexObjectDestroy(int(textures[0])))
    assert cuda.frees == ["cuTexObjectDestroy", *["cuArrayDestroy", "cuCtxDestroy"] * 2]


def the_last_primary_release_is_a_reset(cuda):
    with owner() as scope:
        for _ in range(2):
            ok(cuda.driver.cuCtxSetCurrent(ok(cuda.driver.cuDevicePrimaryCtxRetain(0))))
        ok(cuda.driver.cuEventCreate(0))
        pooled = ok(cuda.driver.cuMemAllocAsync(64, 0))
        ok(cuda.driver.cuDevicePrimaryCtxRelease(0))
        assert losses(scope) == [("context", None), ("event", None), ("buffer", None)]
        ok(cuda.driver.cuDevicePrimaryCtxRelease(0))
        assert losses(scope) == [("event", "cuDevicePrimaryCtxRelease"), ("buffer", None)]
    assert "cuEventDestroy" not in cuda.frees
    assert "cuMemFree" in cuda.frees
    with cuda.primary_context():
        assert not cuda.knows(pooled)


def a_reset_by_another_library_is_noticed(cuda):
    for restarted in (False, True):
        with owner():
            ok(cuda.runtime.cudaMalloc(64))
            ok(cuda.runtime.cudaStreamCreate())
            ok(cuda.bindings.runtime.cudaDeviceReset())
            if restarted:
                ok(cuda.bindings.runtime.cudaMalloc(64))
                ok(cuda.bindings.runtime.cudaStreamCreate())
    assert cuda.frees == []


def another_librarys_context_is_entered_only_while_it_shows_life(cuda):
    for destroyed in (True, False):
        context = cuda.new_context(cuda.raw)
        with owner():
            ok(cuda.driver.cuStreamCreate(0))
            ok(cuda.driver.cuMemAlloc(64))
            ok(cuda.raw.cuCtxDestroy(context) if destroyed else cuda.raw.cuCtxPopCurrent())
        assert cuda.frees == ([] if destroyed else ["cuMemFree", "cuStreamDestroy"])
    ok(cuda.raw.cuCtxDestroy(context))
    with cuda.primary_context(), owner():  # Managed memory makes the scope look at other contexts.
        ok(cuda.driver.cuMemAllocManaged(64, 1))


def a_sticky_fault_is_reported_once(cuda):
    with owner() as outer:
        cuda.new_context()
        mine = ok(cuda.driver.cuMemAlloc(64))
        with pytest.raises(DeviceError, match="earlier work faulted"), owner() as inner:
            for _ in range(5):
                ok(cuda.driver.cuMemAlloc(64))
                ok(cuda.driver.cuEventCreate(0))
            cuda.launch(b"fault")
        assert not inner.stats().live
        assert cuda.driver.cuMemFree(mine)[0]
        assert outer.stats().live == {"context": 1}
    assert cuda.frees[-1].startswith("cuCtxDestroy")


def observing_counts_and_changes_nothing(cuda):
    driver, runtime = ModuleType("driver"), ModuleType("runtime")
    for module, source in ((driver, cuda.raw), (runtime, cuda.bindings.runtime)):
        vars(module).update(vars(source))
        observe(module, cuda.tracker)
        observe(module, cuda.tracker)
    earlier = set(PROCESS.children)
    with owner():
        freed = ok(runtime.cudaMalloc(size=64))
        kept = ok(driver.cuMemAlloc(128))
        ok(driver.cuMemFree(freed))
        assert driver.cuMemFree(freed) == cuda.raw.cuMemFree(freed)
    assert cuda.knows(kept)
    ok(runtime.cudaDeviceReset())
    (record,) = set(PROCESS.children) - earlier
    assert (record.kind, record.nbytes, record.lost_to) == ("buffer", 128, "cudaDeviceReset")
    assert record.made[0].co_filename == __file__
    release(record)
    assert cuda.frees == []


ENDINGS = {
    test.__name__: test
    for test in (
        a_reset_hides_nothing_and_nothing_is_freed_twice,
        a_scope_ends_its_own_contexts_last,
        a_destroyed_context_takes_only_its_own,
        each_context_has_its_own_textures,
        the_last_primary_release_is_a_reset,
        a_reset_by_another_library_is_noticed,
        another_librarys_context_is_entered_only_while_it_shows_life,
        a_sticky_fault_is_reported_once,
        observing_counts_and_changes_nothing,
    )
}

if __name__ == "__main__":
    ENDINGS[sys.argv[1]](Rig("gpu"))
