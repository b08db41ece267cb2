"""Advice about pyopencl's arrays and queues."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
import torch

from saferes import gpu
from tests.advice.support import advised, held, struct_of
from tests.support import devices

SOURCE = """
__kernel void copy(__global const float *x, int first, int step, __global float *y) {
    y[get_global_id(0)] = x[first + (int)get_global_id(0) * step];
}"""
GRID = np.float32([[1, 2], [3, 4]])
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


def new_queue(device):
    queue = cl.CommandQueue(context := cl.Context([devices.raw(device)]))
    queue.kept = context  # On Intel's runtime a queue does not keep its context.
    return queue


@pytest.fixture(scope="module")
def queue(opencl_device):
    return new_queue(opencl_device)


@pytest.fixture(scope="module")
def s(queue):
    with gpu.session(borrow=queue) as session:
        yield session


@pytest.fixture
def read(s, k):
    def through_a_kernel(x, first=0, step=1, count=2):
        out = s.empty(count, "f4")
        k["copy"](x, first, step, out, threads=count)
        return held(out)

    return through_a_kernel


def test_an_array_given_as_host_data(s, queue):
    array, x = cla.to_device(queue, GRID), s.zeros((2, 2), "f4")
    for misuse in s.upload, x.upload, x.fill:
        with advised("s.wrap() gives a buffer over it", "copy it to the host first"):
            misuse(array)
        misuse(array.get())
    x.fill(0)
    with advised("s.wrap() makes a Buffer of another library's array"):
        x.copy_from(array)
    x.copy_from(s.wrap(array))
    assert held(x) == GRID.tolist()


def test_what_wrap_does_not_take(s, read, opencl_device):
    for data, advice in (GRID, "use upload() for host data"), (torch.tensor(GRID), "s.upload()"):
        with advised(advice):
            s.wrap(data)
        assert read(s.upload(data)) == [1, 2]
    with gpu.session(opencl_device) as other:
        x, theirs = s.upload(GRID), other.empty((2, 2), "f4")
        for session in s, other:
            with advised("its own session takes it as it is, and copy_from()"):
                session.wrap(x)
        theirs.copy_from(x)
        assert read(x) == held(theirs)[0] == [1, 2]


def test_a_bare_buffer_object(s, read, queue):
    buffer = cla.to_device(queue, GRID).data
    for misuse in s.wrap, read:
        with advised("pyopencl.array.Array(queue, shape, dtype, data=buffer)"):
            misuse(buffer)
    array = cla.Array(queue, (4,), np.float32, data=buffer)
    assert read(array) == read(s.wrap(array)) == [1, 2]


def test_an_array_with_gaps(s, read, queue):
    array = cla.to_device(queue, GRID)
    for view in (lambda x: x.T), (lambda x: x[:, 0]):
        with advised("wrap the array that it is a view of, and index or transpose() the buffer"):
            s.wrap(view(array))
        assert held(view(s.wrap(array))) == view(GRID).tolist()
    with advised("pass gpu.strided(array) to a kernel that takes its strides"):
        read(array[:, 0])
    assert read(gpu.strided(array[:, 0]), step=2) == [1, 3]
    with advised("reverse the indices"):
        read(gpu.strided(array[0, ::-1]), step=-1)
    assert read(array[0], first=1, step=-1) == [2, 1]


def test_slices_that_overlap(k, queue):
    array = cla.to_device(queue, GRID.ravel())
    with advised("pass the whole array and an offset"):
        k["copy"](array[1:], 0, 1, array, threads=1)
    k["copy"](array, 1, 1, array, threads=1)
    assert array.get().tolist() == [2, 2, 3, 4]


def test_read_only_memory(s, k, read, queue):
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    array = cla.Array(queue, (4,), "f4", data=cl.Buffer(queue.context, flags, hostbuf=GRID))
    with advised("declare the parameter const"):
        k["copy"](None, 0, 1, array, threads=1)
    assert read(array) == [1, 2]
    with advised("copy() it first", error=BufferError):
        s.wrap(array).as_array()
    assert s.wrap(array).copy().as_array().get().tolist() == [1, 2, 3, 4]


def test_an_array_of_another_context(s, opencl_device):
    queue = new_queue(opencl_device)
    array = cla.to_device(queue, GRID)
    arrays = [(array, "queue"), (array.with_queue(None), "context")]
    if queue.device.queue_properties & OUT_OF_ORDER:
        unordered = cl.CommandQueue(queue.context, properties=OUT_OF_ORDER)
        arrays.append((array.with_queue(unordered), "context"))
        with advised("borrow its context"):
            gpu.session(borrow=unordered)
        with advised("use one that is not"):
            s.zeros(1, "f4", stream=unordered)
    for array, source in arrays:
        with advised(f"gpu.session(borrow=array.{source})"):
            s.wrap(array)
        with gpu.session(borrow=getattr(array, source)) as other:
            assert held(other.wrap(array)) == GRID.tolist()
    with advised("open the session with borrow=queue"):
        s.zeros(1, "f4", stream=queue)
    with advised("borrow= takes a pyopencl Context or CommandQueue"):
        gpu.session(borrow=array)
    with gpu.session(borrow=queue) as other:
        assert other.full(1, 2, "f4", stream=queue).item() == 2


def test_exports(s, queue):
    x, seen = s.upload(GRID), np.zeros_like(GRID)
    with advised("use as_array(), download(), or native()", error=BufferError):
        np.from_dlpack(x)
    with x.native() as buffer:
        cl.enqueue_copy(queue, seen, buffer)
    assert x.as_array().get().tolist() == held(x) == seen.tolist()


def test_an_address_on_a_device_that_has_none(s, queue):
    array = cla.to_device(queue, GRID)
    if not s.device.real_pointers:
        with advised("use wrap()"):
            s.wrap_pointer(array.data.int_ptr, 4, "f4")
    assert held(s.wrap(array)) == GRID.tolist()


def test_their_work_in_a_graph(s, k, queue):
    array, out = cla.to_device(queue, GRID), s.zeros(1, "f4")

    def ours():
        k["copy"](array, 0, 1, out, threads=1)

    with advised("Do that work before s.graph() or between replays"):
        s.graph(lambda: (array.fill(5), ours()))
    graph = s.graph(ours)
    array.fill(6)
    graph()
    assert out.item() == 6


def test_a_buffer_object_for_a_field(s, queue):
    holder, ours = struct_of(x=gpu.Buffer[np.float32]), s.empty((2, 2), "f4")
    wrapped = s.wrap(cla.to_device(queue, GRID))
    ours.copy_from(wrapped)
    with advised("copy_from() it into a buffer" if s.device.real_pointers else "host data"):
        s.upload(holder(x=wrapped))
    if s.device.real_pointers:
        assert held(s.upload(holder(x=ours)).download().x) == GRID.tolist()
