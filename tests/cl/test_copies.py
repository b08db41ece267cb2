"""Copies, and how long they keep host memory."""

import threading
import weakref

import numpy as np
import pyopencl
import pytest

import saferes.cl as cl
from saferes.errors import ArgumentError, ReleasedError
from saferes.lifetime.owner import owner
from tests.cl.support import RW, VALUES, N, download, eventually, upload
from tests.witness.opencl import OpenCLWitness


@pytest.mark.parametrize("keep_event", [False, True])
def test_a_copy_keeps_its_array_exactly_until_it_completes(queue, stall, ledger, keep_event):
    buffer, host = upload(queue.context), VALUES * 3
    alive = weakref.ref(host)
    with stall(queue):
        kept = [cl.enqueue_copy(queue, buffer, host, is_blocking=False)][:keep_event]
        del host
        assert ledger.live.get("event", 0) == len(kept)
        assert alive() is not None
    queue.finish()
    assert alive() is None
    np.testing.assert_array_equal(download(queue, buffer), VALUES * 3)


def test_the_array_goes_without_any_further_call(queue):
    host = VALUES.copy()
    alive = weakref.ref(host)
    cl.enqueue_copy(queue, upload(queue.context), host, is_blocking=False)
    del host
    pyopencl.CommandQueue.finish(queue)
    eventually(lambda: alive() is None)


@pytest.mark.parametrize("rectangular", [False, True])
def test_a_kept_event_does_not_pin_the_array_of_a_blocking_copy(queue, rectangular):
    host = VALUES.copy()
    alive = weakref.ref(host)
    shape = {"buffer_origin": (0,), "host_origin": (0,), "region": (16,)} if rectangular else {}
    event = cl.enqueue_copy(queue, upload(queue.context), host, **shape)
    del host
    assert isinstance(event, cl.NannyEvent) and alive() is None


def test_host_memory_of_a_buffer_outlasts_the_work_on_it(queue, program, stall, ledger):
    host, result = VALUES.copy(), upload(queue.context, VALUES * 0)
    alive = weakref.ref(host)
    buffer = cl.Buffer(queue.context, RW | cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    with stall(queue):
        program.copy(queue, (N,), None, result, buffer)
        del buffer, host
        assert ledger.pending_bytes == VALUES.nbytes and alive() is not None
    np.testing.assert_array_equal(download(queue, result), VALUES)
    eventually(lambda: alive() is None)


def test_an_inner_scope_defers_and_the_root_waits(queue, stall):
    host = np.zeros(N, np.int32)
    with stall(queue) as latch:
        with owner() as root:
            with root.scope():
                cl.enqueue_copy(queue, host, upload(queue.context), is_blocking=False)
            assert not latch.is_open
            latch.open_after(0.1)
        np.testing.assert_array_equal(host, VALUES)


def test_a_release_from_another_thread_waits_for_the_call_to_return(queue, stall):
    buffer, results = upload(queue.context), []
    handle = buffer.int_ptr
    reader = threading.Thread(target=lambda: results.append(download(queue, buffer)))
    with stall(queue):
        reader.start()
        eventually(lambda: buffer._record.pins)
        buffer.release()
        assert OpenCLWitness.references(handle) == 1
    reader.join()
    assert OpenCLWitness.references(handle) == 0
    np.testing.assert_array_equal(results[0], VALUES)
    with pytest.raises(ReleasedError):
        download(queue, buffer)


def every_form(api, queue):
    context, results = queue.context, []
    grid = VALUES.reshape(16, 16)
    first, second = (api.Buffer(context, RW, grid.nbytes) for _ in range(2))
    pixels = api.ImageFormat(api.channel_order.RGBA, api.channel_type.UNSIGNED_INT8)
    image, other = (api.create_image(context, RW, pixels, shape=(16, 16)) for _ in range(2))
    whole = {"origin": (0, 0), "region": (16, 16)}
    block = {"buffer_origin": (8, 2), "host_origin": (4, 1), "region": (16, 3)}
    block |= {"buffer_pitches": (64,), "host_pitches": (64,)}

    def read(source, **options):
        results.append(np.zeros_like(grid))
        api.enqueue_copy(queue, results[-1], source, **options)

    filled = api.enqueue_fill_buffer(queue, second, np.int32(7), 0, grid.nbytes)
    api.enqueue_copy(queue, first, grid.tobytes(), wait_for=(event for event in [filled]))
    api.enqueue_copy(queue, first, VALUES[:4], dst_offset=32)
    api.enqueue_copy(queue, second, first, src_offset=16, dst_offset=64, byte_count=128)
    api.enqueue_copy(queue, second, grid, **block)
    api.enqueue_copy(queue, first, second, src_origin=(0, 1), dst_origin=(0, 4), region=(64, 2))
    read(first)
    read(second, **block)
    api.enqueue_copy(queue, image, grid, **whole)
    api.enqueue_copy(queue, other, second, offset=0, **whole)
    api.enqueue_copy(queue, other, image, src_origin=(1, 1), dest_origin=(4, 4), region=(3, 3))
    api.enqueue_fill_image(queue, other, np.full(4, 9, np.uint32), (0, 0), (2, 2))
    api.enqueue_copy(queue, first, other, offset=0, **whole)
    api.enqueue_barrier(queue, [api.enqueue_marker(queue)])
    read(other, **whole)
    read(first)
    return results


def test_every_form_of_copy_gives_what_pyopencl_gives(queue, ledger):
    np.testing.assert_array_equal(every_form(cl, queue), every_form(pyopencl, queue))
    assert ledger.created == {"buffer": 2, "image": 2, "event": 17}


def test_a_queue_of_the_wrong_type_is_named(context):
    with pytest.raises(ArgumentError, match="CommandQueue or a saferes stream, not Context"):
        cl.enqueue_marker(context)
