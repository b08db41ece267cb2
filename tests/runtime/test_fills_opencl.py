"""NVIDIA's fills by address leak, so there they go through buffer objects."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl.tools import SVMAllocator

from saferes import gpu
from tests.support.devices import shared_context
from tests.witness.opencl import OpenCLWitness

ADDRESS_OF = "__kernel void k(__global uchar *x, __global ulong *to) { *to = (ulong)x; }"


@pytest.fixture
def nvidia_s(opencl_device, monkeypatch):
    """A session on a device that passes for NVIDIA's."""
    monkeypatch.setattr(cl.Device, "vendor", "NVIDIA Corporation")
    context = shared_context(opencl_device)
    with OpenCLWitness() as seen:
        with gpu.session(opencl_device, borrow=context) as session:
            yield session
        seen.assert_clean()
        assert seen.calls["clEnqueueFillBuffer"] and not seen.calls["clEnqueueSVMMemFill"]


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16", "S3"])
def test_a_fill_changes_its_own_part_of_a_slab(nvidia_s, dtype):
    data = np.arange(1, 38).astype(dtype)
    frame = nvidia_s.arena(1 << 16).frame()
    before, x, after = (frame.upload(data) for _ in range(3))
    x[3:30].fill(data[5])
    assert x.download().tolist() == [*data[:3], *[data[5]] * 27, *data[30:]]
    assert before.download().tolist() == after.download().tolist() == data.tolist()


@pytest.mark.parametrize("wrapped", [False, True])
def test_bytes_are_filled_on_both_sides_of_2_gib(nvidia_s, wrapped):
    s = nvidia_s
    nbytes = min((2 << 30) + 16, cl.Device.from_int_ptr(s.device.handle).max_mem_alloc_size)
    with s.default_stream.native() as queue:
        x = s.wrap(cla.empty(queue, nbytes, "u1")) if wrapped else s.empty(nbytes, "u1")
    tail = x[-32:]
    tail.upload(np.zeros(32, "u1"))
    tail[3:20].fill(1)
    tail[25:30].fill(2)
    assert tail.download().tolist() == [0] * 3 + [1] * 17 + [0] * 5 + [2] * 5 + [0] * 2


def test_a_wrapped_array_in_shared_virtual_memory_is_filled(nvidia_s):
    s = nvidia_s
    with s.default_stream.native() as queue:
        allocator = SVMAllocator(queue.context, queue=queue) if s.device.real_pointers else None
        array = cla.to_device(queue, np.arange(8, dtype="f4"), allocator=allocator)
        s.wrap(array[3:6]).fill(9)
        assert array.get().tolist() == [0, 1, 2, 9, 9, 9, 6, 7]


def test_a_wrapped_pointer_may_start_anywhere(nvidia_s):
    s = nvidia_s
    x = s.zeros(64, "u1")
    if not s.device.real_pointers:
        with pytest.raises(gpu.UnsupportedError, match="no addresses"):
            s.wrap_pointer(4, 4, "u1")
        return
    address = s.empty(1, "u8")
    s.kernel(ADDRESS_OF)(x, address, threads=1)
    with s.wrap_pointer(int(address.download()[0]) + 3, 32, "u1", owner=x) as inner:
        inner[5:21].view("u8").fill(0x0807060504030201)
    assert x.download().tolist() == [0] * 8 + [*range(1, 9)] * 2 + [0] * 40


def test_two_streams_fill_one_slab_without_waiting(opencl_s, stall):
    s = opencl_s
    held, free = s.stream(), s.stream()
    frame = s.arena(1 << 16).frame()
    x, y = frame.empty(4, "i4"), frame.empty(4, "i4")
    with stall(held):
        x.fill(1, stream=held)
        y.fill(2, stream=free)
        assert y.download(stream=free).tolist() == [2] * 4
    assert x.download().tolist() == [1] * 4
