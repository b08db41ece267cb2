"""Shared virtual memory, on the devices that have it: those that can stall."""

import gc
import weakref

import numpy as np
import pyopencl
import pytest

import saferes.cl as cl
import saferes.cl.tools as tools
from saferes.errors import ReleasedError
from saferes.lifetime.owner import owner
from tests.cl.support import COMPLETE, NEEDS_SVM, SOURCE, VALUES, N, download, eventually, upload
from tests.witness.opencl import OpenCLWitness

pytestmark = [pytest.mark.stalls, NEEDS_SVM]

MAKERS = {
    "allocation": lambda context: cl.SVMAllocation(context, VALUES.nbytes, 64, 1),
    "allocator": lambda context: tools.SVMAllocator(context)(VALUES.nbytes),
    "array": lambda context: cl.SVM(cl.csvm_empty(context, N, np.int32, alignment=64)),
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


@pytest.mark.parametrize("drop_queue", [False, True])
def test_dropped_memory_is_freed_after_its_work(queue, program, make, stall, ledger, drop_queue):
    result, other = upload(queue.context, VALUES * 0), cl.CommandQueue(queue.context)
    with OpenCLWitness() as witness:
        memory = make(queue.context)
        cl.enqueue_copy(queue, memory, VALUES)
        gate = cl.UserEvent(queue.context)
        done = program.copy(other, (N,), None, result, memory, wait_for=[gate])
        other.flush()
        if drop_queue:
            # Releasing a queue may wait for its work, so another handle must remain.
            keeper = done.command_queue
            del other
        del memory
        assert (witness.live["svm"], ledger.pending_bytes) == (1, VALUES.nbytes)
        gate.set_status(COMPLETE)
        (keeper if drop_queue else other).finish()
        queue.flush()
        eventually(lambda: witness.live["svm"] == 0)
    np.testing.assert_array_equal(download(queue, result), VALUES)


def test_the_end_of_an_owner_waits_and_frees(queue, program, stall):
    with OpenCLWitness() as witness, stall(queue) as latch:
        with owner():
            memory = MAKERS["allocation"](queue.context)
            program.add(queue, (N,), None, memory, np.int32(1))
            latch.open_after(0.1)
        assert latch.is_open and witness.live["svm"] == 0 and memory.released
    assert not witness.double_frees


def test_an_owner_does_not_wait_for_a_user_event_from_outside(queue, program, ledger):
    gate = cl.UserEvent(queue.context)
    with owner():
        memory = MAKERS["allocation"](queue.context)
        program.add(queue, (N,), None, memory, np.int32(1), wait_for=[gate])
    assert ledger.pending_bytes == VALUES.nbytes
    gate.set_status(COMPLETE)
    queue.finish()
    eventually(lambda: ledger.pending_bytes == 0)


def test_use_after_release_raises(queue, program, make):
    with owner():
        memory = make(queue.context)
    for use in (
        lambda: program.add(queue, (N,), None, memory, np.int32(1)),
        lambda: cl.enqueue_copy(queue, memory, VALUES),
        lambda: cl.enqueue_svm_memfill(queue, memory, np.int32(0)),
        lambda: memory.map_ro(queue),
        lambda: memory.as_buffer(queue.context),
    ):
        with pytest.raises(ReleasedError):
            use()


def test_with_releases_and_pyopencl_then_refuses(queue, make):
    theirs = pyopencl.Kernel(pyopencl.Program(queue.context, SOURCE).build(), "add")
    with owner():
        with make(queue.context) as memory:
            assert not memory.released
        assert memory.released
    with pytest.raises(ReleasedError):
        download(queue, memory)
    if not isinstance(memory, cl.SVM):  # Its array keeps the memory valid.
        with pytest.raises(pyopencl.LogicError):
            theirs.set_arg(0, memory)


def test_a_subclass_with_a_finalizer_is_freed_after_its_work(queue, program, stall):
    finalized = []

    class Noisy(cl.SVMAllocation):
        def __del__(self):
            finalized.append(self.size)

    with OpenCLWitness() as witness:
        with stall(queue):
            memory = Noisy(queue.context, VALUES.nbytes, 64, 1)
            program.add(queue, (N,), None, memory, np.int32(1))
            del memory
            assert (finalized, witness.live["svm"]) == ([VALUES.nbytes], 1)
        eventually(lambda: witness.live["svm"] == 0)


def test_an_array_keeps_its_memory_past_the_scope(queue, ledger):
    with OpenCLWitness() as witness:
        with owner():
            part = cl.csvm_empty(queue.context, N, np.int32)[5:]
        assert (ledger.live, ledger.exported_bytes) == ({}, VALUES.nbytes)
        assert witness.live["svm"] == 1
        del part
        eventually(lambda: ledger.exported_bytes == 0 and witness.live["svm"] == 0)


def test_maps_and_aliases(queue, program, make, ledger):
    with OpenCLWitness() as witness:
        with owner():
            memory = make(queue.context)
            with memory.map_rw(queue) as array:
                assert ledger.live["map"] == 1
                array.view(np.int32)[:] = VALUES
            assert "map" not in ledger.live
            program.add(queue, (N,), None, memory.as_buffer(queue.context), np.int32(1))
            np.testing.assert_array_equal(download(queue, memory), VALUES + 1)
            del memory, array
        assert witness.live["svm"] == witness.live["mem"] == 0


def test_a_non_blocking_copy_keeps_its_array(queue, stall):
    memory, host = MAKERS["allocation"](queue.context), VALUES * 2
    alive = weakref.ref(host)
    with stall(queue):
        cl.enqueue_copy(queue, memory, host, is_blocking=False)
        del host
        assert alive() is not None
    queue.finish()
    assert alive() is None
    np.testing.assert_array_equal(download(queue, memory), VALUES * 2)


def test_enqueue_release_follows_its_events(queue):
    gate = cl.UserEvent(queue.context)
    with OpenCLWitness() as witness:
        memory = MAKERS["allocation"](queue.context)
        event = memory.enqueue_release(queue, wait_for=[gate])
        assert memory.released and memory.enqueue_release(queue) is None
        assert witness.live["svm"] == 1
        gate.set_status(COMPLETE)
        event.wait()
        queue.finish()
        eventually(lambda: witness.live["svm"] == 0)  # After a marker in each other queue too.


def test_memory_in_a_reference_cycle_is_freed_after_its_work(queue, program, make, stall):
    with OpenCLWitness() as witness:
        with stall(queue):
            cycle = [make(queue.context)]
            program.add(queue, (N,), None, cycle[0], np.int32(1))
            cycle.append(cycle)
            del cycle
            gc.collect()
            assert witness.live["svm"] == 1
        queue.finish()
        eventually(lambda: witness.live["svm"] == 0)  # After a marker in each other queue too.


def test_a_pool_gets_its_blocks_back_at_the_end(queue):
    pool = tools.SVMPool(tools.SVMAllocator(queue.context, queue=queue))
    with owner():
        block = pool(1000)
        pool(1000)
        assert pool.active_blocks == 1
    assert block.released and pool.active_blocks == 0
