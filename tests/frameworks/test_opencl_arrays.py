"""What only pyopencl's arrays and queues can be."""

import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest

from saferes import gpu
from tests.frameworks.libraries import OpenCLArrays


@pytest.fixture
def pyopencl_lib(opencl_device):
    library = OpenCLArrays(opencl_device)
    with library.s:
        yield library


def test_overlapping_slices_that_need_a_copy_are_refused(pyopencl_lib):
    x = pyopencl_lib.array([1, 2, 3])
    with pytest.raises(gpu.ArgumentError, match=r"overlap.*whole array and an offset"):
        pyopencl_lib.copy(x, x[1:], 1.0, threads=1)
    ours = pyopencl_lib.s.zeros(3, "f4")
    for part, whole in ((x[1:], pyopencl_lib.s.wrap(x)), (ours.as_array()[1:], ours)):
        with pytest.raises(gpu.ArgumentError, match="overlap"):
            pyopencl_lib.copy(whole, part, 1.0, threads=1)
    assert x.get().tolist() == [1, 2, 3]


def test_a_recording_sees_writes_whenever_they_come_and_no_reads(pyopencl_lib):
    lib, add_event = pyopencl_lib, cla.Array.add_event
    x, exported = lib.array([1]), lib.s.zeros(1, "f4").as_array()
    for step in (
        lambda: lib.copy(x * 2, x, 1.0, threads=1),
        lambda: (lib.add(exported, 1), exported.finish()),
    ):
        with pytest.raises(gpu.UnsupportedError, match="leave that out"):
            lib.s.graph(step)
    assert lib.s.graph(exported.get).result == [1]
    assert cla.Array.add_event is add_event


@pytest.mark.stalls
def test_a_wrapped_array_may_change_its_queue(pyopencl_lib, stall):
    x = pyopencl_lib.array([0])
    wrapped = pyopencl_lib.s.wrap(x)
    x.queue = pyopencl_lib.stream()
    with stall(x.queue):
        wrapped.fill(1)
        assert not pyopencl_lib.s.event().wait(0.05)


def test_a_read_only_array_needs_a_const_pointer(pyopencl_lib):
    lib, flags = pyopencl_lib, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    x = cla.Array(lib.queue, 1, "f4", data=cl.Buffer(lib.context, flags, hostbuf=np.ones(1, "f4")))
    y = lib.array([0])
    with pytest.raises(gpu.ArgumentError, match=r"argument 2 .*read-only"):
        lib.copy(y, x, 1.0, threads=1)
    lib.copy(x, y, 1.0, threads=1)
    assert y.get().tolist() == [2]


def test_another_context_is_refused(pyopencl_lib):
    context = cl.Context(pyopencl_lib.context.devices)
    queue = cl.CommandQueue(context)
    x = cla.to_device(queue, np.zeros(1, "f4"))
    with pytest.raises(gpu.ArgumentError, match=r"argument 1 .*borrow=array\.queue"):
        pyopencl_lib.copy(x, x, 1.0, threads=1)
    with pytest.raises(gpu.ArgumentError, match="borrow=queue"):
        pyopencl_lib.s.event(queue)


@pytest.mark.stalls
def test_an_array_without_a_queue_is_ordered_by_its_events(pyopencl_lib, stall):
    lib = pyopencl_lib
    x = lib.array([0])
    with stall(lib.queue):
        x += np.float32(1)
        lib.copy(x.with_queue(None), x.with_queue(None), 10.0, threads=1)
        assert not lib.s.event().wait(0.05)
    assert x.get(lib.stream()).tolist() == [11]


def test_events_do_not_pile_up(pyopencl_lib):
    x = pyopencl_lib.array([0])
    for _ in range(50):
        pyopencl_lib.copy(x, x, 1.0, threads=1)
    pyopencl_lib.s.graph(lambda: [pyopencl_lib.copy(x, x, 1.0, threads=1) for _ in range(50)])()
    assert len(x.events) < 5
    assert x.get().tolist() == [100]


@pytest.mark.stalls
@pytest.mark.device_has("real_pointers")
def test_shared_virtual_memory_is_held_until_the_launch_ends(pyopencl_lib, stall):
    class Allocation(cl.SVMAllocation):
        pass

    lib, y = pyopencl_lib, pyopencl_lib.array([0])
    data = Allocation(lib.context, 8, 0, cl.svm_mem_flags.READ_WRITE, lib.queue)
    x, alive = cla.Array(lib.queue, 2, "f4", data=data), weakref.ref(data)
    x.set(np.array([1, 2], "f4"))
    x.finish()
    with stall(lib.queue):
        lib.copy(x[1:], y, 1.0, threads=1)
        del x, data
        lib.s.stats()
        assert alive() is not None
    lib.s.synchronize()
    assert (alive(), y.get().tolist()) == (None, [3])


def test_capture_records_our_work_as_on_cuda(opencl_s):
    x = opencl_s.zeros(1, "f4")
    opencl_s.graph(lambda: x.fill(3), capture=True)()
    assert x.item() == 3
