"""The witnesses notice what they claim to, on raw driver calls."""

import ctypes

import numpy as np
import pyopencl as cl
import pytest

from tests.support.devices import checked
from tests.witness import cuda, watch


@pytest.fixture
def raw_device(opencl_device):
    everything = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    return next(device for device in everything if device.name.strip() == opencl_device.name)


@pytest.fixture
def context(raw_device):
    return cl.Context([raw_device])


def test_opencl_objects_are_counted_until_their_last_release(raw_device):
    with watch("opencl") as seen:
        context = cl.Context([raw_device])
        queue = cl.CommandQueue(context)
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4096)
        sampler = cl.Sampler(context, False, cl.addressing_mode.NONE, cl.filter_mode.NEAREST)
        program = cl._cl._Program(context, "kernel void a() {} kernel void b() {}")
        program._build(b"")
        kernels = program.all_kernels()
        view, event = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, 4, np.uint8)
        once = ("context", "queue", "mem", "sampler", "program", "mapping", "event")
        assert seen.live == {**dict.fromkeys(once, 1), "kernel": 2}
        assert seen.live_bytes == 4096
        again = cl.Buffer.from_int_ptr(buffer.int_ptr)
        references = seen.references(buffer.int_ptr)
        again.release()
        assert seen.references(buffer.int_ptr) == references - 1 > 0
        view.base.release().wait()
        del context, queue, buffer, sampler, program, kernels, view, event
    seen.assert_clean()
    assert seen.created["kernel"] == 2
    assert seen.calls["clCreateBuffer"] == 1


def test_opencl_leak_is_noticed(context):
    with watch("opencl") as seen:
        leaked = cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
    with pytest.raises(AssertionError, match="'mem': 1"):
        seen.assert_clean()
    leaked.release()


def test_opencl_double_free_is_noticed(context):
    with watch("opencl") as seen:
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
        handle = ctypes.c_void_p(buffer.int_ptr)
        buffer.release()
        assert ctypes.CDLL(cl._cl.__file__).clReleaseMemObject(handle) != 0
    assert seen.double_frees == {"mem": 1}
    with pytest.raises(AssertionError, match="twice"):
        seen.assert_clean()


def test_opencl_fails_only_the_chosen_call(context):
    with watch("opencl") as seen:
        seen.fail(2, only="clCreateBuffer")
        cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
        assert seen.failed is None
        with pytest.raises(cl.Error, match="INVALID_OPERATION"):
            cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
        cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
    assert (seen.failed, seen.created) == ("clCreateBuffer", {"mem": 2})
    seen.assert_clean()


@pytest.fixture
def driver(cuda_device):
    from cuda.bindings import driver

    checked(driver.cuCtxPushCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))
    yield driver
    checked(driver.cuCtxPopCurrent())
    checked(driver.cuDevicePrimaryCtxRelease(0))


def test_cuda_leak_and_double_free_are_noticed(driver):
    with watch("cuda") as seen:
        address = checked(driver.cuMemAlloc(8 << 20))
        assert (seen.live, seen.live_bytes) == ({"memory": 1}, 8 << 20)
        assert cuda.is_allocated(address)
        with pytest.raises(AssertionError, match="'memory': 1"):
            seen.assert_clean()
        checked(driver.cuMemFree(address))
        assert not cuda.is_allocated(address)
        seen.assert_clean()
        assert driver.cuMemFree(address)[0]
    assert seen.double_frees == {"memory": 1}


def test_cuda_pool_shows_its_used_bytes(driver):
    before = cuda.pool_used_bytes()
    address = checked(driver.cuMemAllocAsync(1 << 20, 0))
    assert cuda.pool_used_bytes() >= before + (1 << 20)
    checked(driver.cuMemFreeAsync(address, 0))
    assert cuda.pool_used_bytes() == before
    assert cuda.primary_context_active()


def test_cuda_fails_only_the_chosen_call(driver):
    with watch("cuda") as seen:
        seen.fail(2)
        event = checked(driver.cuEventCreate(0))
        assert driver.cuEventCreate(0) == (cuda.LAUNCH_OUT_OF_RESOURCES, None)
        checked(driver.cuEventDestroy(event))
    assert (seen.failed, seen.created) == ("cuEventCreate", {"event": 1})
    seen.assert_clean()
