"""A scope frees what the program did not."""

import _thread
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver

from saferes.errors import ReleasedError
from saferes.lifetime.ledger import stats
from saferes.lifetime.owner import owner
from tests.cuda_dropin.rig import ok
from tests.cuda_dropin.samples import SAMPLES, array_resource, on_device

MINIMUM = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.create)


def rebuilt(handle):
    return type(handle)(int(handle))


def in_thread(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


@pytest.mark.parametrize(
    "sample", [sample for sample in SAMPLES if sample.kind != "linker"], ids=lambda s: s.create
)
def test_scope_frees_it_once_from_a_thread_without_a_context(cuda, sample):
    sample = sample.prepared(cuda)
    scope = owner()
    with scope.activate():
        handle = sample.make(cuda)
    assert (scope.stats().live, scope.stats().bytes) == ({sample.kind: 1}, sample.nbytes)
    assert in_thread(lambda: (scope.release(), cuda.current())) == (None, 0)
    assert len(cuda.frees) == 1
    assert not scope.stats().live
    if sample.nbytes and sample.kind != "array":
        assert not cuda.knows(handle)
    with pytest.raises(ReleasedError, match="when its owner ended"):
        sample.free(cuda, handle)


def test_a_link_state_is_destroyed_by_the_thread_that_made_it(cuda):
    scope = owner()
    with scope.activate():
        ok(cuda.driver.cuLinkCreate(0, [], []))
    in_thread(scope.release)
    assert (cuda.frees, scope.stats().live) == ([], {})
    with owner():
        ok(cuda.driver.cuLinkCreate(0, [], []))
        assert cuda.frees == ["cuLinkDestroy"]
    assert cuda.frees == ["cuLinkDestroy"] * 2
    cuda.launch(b"idle")


def test_a_link_state_whose_thread_has_ended_is_destroyed_at_once(cuda):
    def link():
        with scope.activate(), cuda.primary_context():
            ok(cuda.driver.cuLinkCreate(0, [], []))

    with owner() as scope:
        in_thread(link)
    assert cuda.frees == ["cuLinkDestroy"]


@each_sample
@pytest.mark.parametrize(
    "spell", [lambda handle: handle, int, rebuilt], ids=["object", "int", "rebuilt"]
)
def test_what_the_program_freed_is_not_freed_again(cuda, sample, spell):
    sample = sample.prepared(cuda)
    with owner() as scope:
        handle = spell(sample.make(cuda))
        ok(sample.free(cuda, handle))
        assert not scope.stats().live
        # A small int, as textures and surfaces have, is one object for the whole program.
        if type(handle) is not int or handle > 256:
            with pytest.raises(ReleasedError, match=rf"{sample.destroy}: {sample.kind} .* already"):
                sample.free(cuda, handle)
    assert cuda.frees == []
    assert scope.stats().created == {sample.kind: 1}


@each_sample
def test_reused_handles_work(cuda, sample):
    sample = sample.prepared(cuda)
    with owner() as scope:
        for _ in range(4):
            ok(sample.free(cuda, int(sample.make(cuda))))
        assert not scope.stats().live


def test_the_users_line_is_counted_and_keywords_work(cuda):
    pointer = ok(cuda.driver.cuMemAlloc(bytesize=64))
    (site,) = cuda.scope.stats().sites
    line = test_the_users_line_is_counted_and_keywords_work.__code__.co_firstlineno + 1
    assert (site.file, site.line, site.bytes) == (__file__, line, 64)
    ok(cuda.runtime.cudaFree(devPtr=pointer))
    assert not cuda.scope.stats().live


def test_outside_any_scope_objects_are_only_counted(cuda):
    cuda.scope.release()
    before = stats().live["buffer"]
    pointer = ok(cuda.runtime.cudaMalloc(64))
    with owner():
        pass
    assert cuda.knows(pointer)
    assert stats().live["buffer"] == before + 1
    ok(cuda.runtime.cudaFree(pointer))
    assert stats().live["buffer"] == before


def test_failed_calls_give_their_status_and_change_nothing(cuda):
    assert cuda.driver.cuMemAlloc(1 << 50) == (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
    assert ok(cuda.runtime.cudaMalloc(0)) == 0
    for null in (0, None, 0):
        ok(cuda.runtime.cudaFree(null))
    assert not cuda.scope.stats().created
    with owner() as scope:
        pointer = ok(cuda.driver.cuMemAlloc(64))
        assert cuda.driver.cuMemFreeHost(int(pointer))[0]
        assert scope.stats().live == {"buffer": 1}
        ok(cuda.driver.cuMemsetD32(pointer, 0, 16))
    assert cuda.frees == ["cuMemFree"]


def test_an_exception_frees_dependents_first(cuda):
    with pytest.raises(ZeroDivisionError), owner():
        ok(cuda.driver.cuTexObjectCreate(array_resource(cuda), driver.CUDA_TEXTURE_DESC(), None))
        raise ZeroDivisionError
    assert cuda.frees == ["cuTexObjectDestroy", "cuArrayDestroy"]


def test_registered_host_memory(cuda):
    host = np.zeros(4096, np.uint8)
    with owner() as scope:
        ok(cuda.driver.cuMemHostRegister(host, host.nbytes, 0))
        ok(cuda.runtime.cudaHostUnregister(host.ctypes.data))
        assert not scope.stats().live
        ok(cuda.driver.cuMemHostRegister(host.ctypes.data, host.nbytes, 0))
        assert scope.stats().bytes == 4096
    assert cuda.frees == ["cuMemHostUnregister"]


def test_virtual_memory(cuda):
    api, properties = cuda.driver, on_device(driver.CUmemAllocationProp(), "type")
    page = ok(api.cuMemGetAllocationGranularity(properties, MINIMUM))
    with owner() as scope:
        start = int(ok(api.cuMemAddressReserve(3 * page, 0, 0, 0)))
        for index in range(3):
            physical = ok(api.cuMemCreate(page, properties, 0))
            ok(api.cuMemMap(start + index * page, page, 0, physical, 0))
        ok(api.cuMemUnmap(start, 2 * page))
        assert scope.stats().live == {"address range": 1, "physical memory": 3, "mapping": 1}
        assert scope.stats().bytes == 3 * page
    assert cuda.frees == ["cuMemUnmap", *["cuMemRelease"] * 3, "cuMemAddressFree"]


def test_nothing_is_freed_under_work_in_flight(cuda):
    with cuda.gate() as gate:
        seen = []
        cuda.before_free = lambda: seen.append(gate.is_open())
        with owner():
            cuda.launch(b"idle")
            ok(cuda.driver.cuMemAllocAsync(64, 0))
            gate.close(0.1)
    assert seen == [True, True]


def test_events_and_streams_do_not_wait(cuda):
    with cuda.gate() as gate:
        with owner():
            ok(cuda.driver.cuEventCreate(0))
            ok(cuda.driver.cuStreamCreate(1))
            gate.close(5)
        assert not gate.is_open()
    assert cuda.frees == ["cuStreamDestroy", "cuEventDestroy"]


@pytest.fixture
def interruptible():
    """A shell's background job starts with Ctrl-C ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_the_wait_and_the_outer_scope_finishes(cuda, interruptible):
    with cuda.gate() as gate:
        with pytest.raises(KeyboardInterrupt), cuda.scope.scope():
            pointer = ok(cuda.driver.cuMemAlloc(64))
            gate.close(5)
            threading.Timer(0.1, _thread.interrupt_main).start()
        assert not gate.is_open()
        assert cuda.knows(pointer)
    cuda.scope.release()
    assert cuda.frees == ["cuMemFree"]


def test_memory_freed_by_another_library_is_left_to_its_next_holder(cuda):
    with owner():
        ours = ok(cuda.driver.cuMemAlloc(64))
        ok(cuda.raw.cuMemFree(ours))
        theirs = ok(cuda.raw.cuMemAlloc(64))
        assert int(theirs) == int(ours)
    assert cuda.frees == []
    ok(cuda.raw.cuMemFree(theirs))


def test_threads_that_reuse_each_others_addresses(cuda):
    def work(_):
        with owner() as scope:
            for _ in range(100):
                pointer = ok(cuda.runtime.cudaMalloc(64))
                ok(cuda.driver.cuMemsetD32(pointer, 0, 16))
                ok(cuda.driver.cuMemFree(pointer))
            ok(cuda.runtime.cudaMalloc(64))
            return scope.stats().live

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{"buffer": 1}] * 4
    assert cuda.frees == ["cuMemFree"] * 4


def test_a_primary_release_undoes_the_callers_own_retain(cuda):
    with owner() as mine, owner() as other:
        with mine.activate():
            ok(cuda.driver.cuDevicePrimaryCtxRetain(driver.CUdevice(0)))
        ok(cuda.driver.cuDevicePrimaryCtxRetain(0))
        with mine.activate():
            ok(cuda.driver.cuDevicePrimaryCtxRelease(0))
        assert (mine.stats().live, other.stats().live) == ({}, {"context": 1})
    assert cuda.frees == ["cuDevicePrimaryCtxRelease"]
    ok(cuda.raw.cuDevicePrimaryCtxRetain(0))
    ok(cuda.driver.cuDevicePrimaryCtxRelease(0))
