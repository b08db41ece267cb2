"""A pool's block is not reused ahead of the work that reads it."""

import gc

import numpy as np
import pytest

import saferes.cl as cl
import saferes.cl.array as cla
from saferes import gpu
from saferes.cl import tools
from saferes.cl._core import pools
from saferes.lifetime.owner import owner
from tests.cl.support import VALUES, N, download, eventually, upload

pytestmark = [pytest.mark.stalls, pytest.mark.filterwarnings("ignore:Memory pools expect")]

POOLS = {
    "immediate": lambda queue: tools.MemoryPool(tools.ImmediateAllocator(queue)),
    "deferred": lambda queue: tools.MemoryPool(tools.DeferredAllocator(queue.context)),
    "svm": lambda queue: tools.SVMPool(tools.SVMAllocator(queue.context, queue=queue)),
    "svm without a queue": lambda queue: tools.SVMPool(tools.SVMAllocator(queue.context)),
}


@pytest.fixture(scope="module")
def context(opencl_device):
    """One that has no queues from other tests."""
    return cl.Context([cl.Device.from_int_ptr(opencl_device.handle)])


@pytest.fixture(params=POOLS)
def pool(request, queue, opencl_device):
    if "svm" in request.param and not opencl_device.real_pointers:
        pytest.skip("the device reports real_pointers=False")
    gc.collect()
    return POOLS[request.param](queue)


def filled(pool, queue, values):
    block = pool(values.nbytes)
    cl.enqueue_copy(queue, block, values)
    return block


@pytest.mark.filterwarnings("ignore::pyopencl.array.InconsistentOpenCLQueueWarning")
@pytest.mark.parametrize("end", ["drop", "release", "cycle", "array"])
def test_a_block_waits_for_a_kernel_on_another_queue(queue, program, pool, stall, ledger, end):
    other, result = cl.CommandQueue(queue.context), upload(queue.context, VALUES * 0)
    if end == "array":
        holder = [cla.to_device(queue, VALUES, allocator=pool)]
    else:
        holder = [filled(pool, queue, VALUES)]
    with stall(other):
        program.copy(other, (N,), None, result, getattr(holder[0], "data", holder[0]))
        if end == "release":
            holder[0].release()
        elif end == "cycle":
            holder.append(holder)
        del holder
        gc.collect()
        assert (pool.held_blocks, ledger.pending_bytes) == (0, VALUES.nbytes)
        kept = filled(pool, queue, -VALUES)
    np.testing.assert_array_equal(download(other, result), VALUES)
    np.testing.assert_array_equal(download(queue, kept), -VALUES)
    eventually(lambda: (pool.held_blocks, pool.active_blocks, ledger.pending_bytes) == (1, 1, 0))


def test_a_block_waits_for_its_own_queue_if_there_is_another(queue, program, pool, stall):
    other, result = cl.CommandQueue(queue.context), upload(queue.context, VALUES * 0)
    # A new block would be placed through the stalled queue, and NVIDIA's driver crashes at that.
    block, spare = filled(pool, queue, VALUES), filled(pool, queue, VALUES)
    del spare
    eventually(lambda: pool.held_blocks == 1)
    with stall(queue):
        program.copy(queue, (N,), None, result, block)
        del block
        filled(pool, other, -VALUES)
    np.testing.assert_array_equal(download(queue, result), VALUES)


def test_a_block_waits_for_a_sessions_stream(queue, program, pool, stall):
    result, block = upload(queue.context, VALUES * 0), filled(pool, queue, VALUES)
    with gpu.session(borrow=queue.context) as s, stall(s.default_stream):
        program.copy(s.default_stream, (N,), None, result, block)
        del block
        filled(pool, queue, -VALUES)
    np.testing.assert_array_equal(download(queue, result), VALUES)


@pytest.mark.parametrize("pool", ["immediate", "deferred", "svm"], indirect=True)
def test_one_queue_reuses_a_block_at_once_and_a_later_queue_follows(queue, program, pool, stall):
    result, block = upload(queue.context, VALUES * 0), filled(pool, queue, VALUES)
    with stall(queue) as latch:
        program.copy(queue, (N,), None, result, block)
        del block
        assert pool.held_blocks == 1
        block, later = pool(VALUES.nbytes), cl.CommandQueue(queue.context)
        latch.open_after(0.1)
        cl.enqueue_copy(later, block, -VALUES, is_blocking=False).wait()
        assert latch.is_open
    np.testing.assert_array_equal(download(queue, result), VALUES)


def test_a_queue_out_of_order_reuses_nothing_at_once(opencl_device, stall):
    context = cl.Context([cl.Device.from_int_ptr(opencl_device.handle)])
    properties = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    if not context.devices[0].queue_properties & properties:
        pytest.skip("the device has no queues out of order")
    queue = cl.CommandQueue(context, properties=properties)
    pool = POOLS["deferred"](queue)
    with stall(queue):
        cl.enqueue_fill_buffer(queue, pool(64), np.int8(0), 0, 64)
        assert pool.held_blocks == 0
    eventually(lambda: pool.held_blocks == 1)


def test_a_loop_that_runs_ahead_does_not_grow_the_pool_for_ever(queue, pool, stall, monkeypatch):
    monkeypatch.setattr(pools, "_MOST_PENDING_BYTES", 8 * 1024)
    other = cl.CommandQueue(queue.context)
    with owner(), stall(other) as latch:
        for _ in range(9):
            pool(1024)
        latch.open_after(0.1)
        pool(1024)
        assert latch.is_open and pool.managed_bytes <= 10 * 1024
