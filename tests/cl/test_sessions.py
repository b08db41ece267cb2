"""The drop-in inside sessions, and with their streams, buffers and events."""

import numpy as np
import pytest

import saferes.cl as cl
import saferes.cl.array as cla
from saferes import gpu
from tests.cl.support import VALUES, N, download, line, upload
from tests.witness.opencl import OpenCLWitness

ONE = np.int32(1)


@pytest.fixture
def session(context):
    with gpu.session(borrow=context) as opened:
        yield opened


def test_sessions_scopes_and_frames_own(context, ledger):
    with OpenCLWitness() as witness, gpu.session(borrow=context, debug=True) as s:
        outer, arena = upload(context), s.arena()
        for _ in range(3):
            with arena.frame() as frame:
                frame.empty(8, np.int32)
                inner = upload(context)
                event, made = cl.enqueue_marker(s.default_stream), line()
                assert frame.stats().live == {"buffer": 2, "event": 1}
            assert inner.released and not outer.released
        (site,) = [site for site in s.stats().sites if site.kind == "event"]
        assert (site.line, site.stack[-1]) == (made, (__file__, made))
        assert s.stats().created["event"] == 3
        del event
    assert outer.released and ledger.live == {}
    witness.assert_clean()


def test_calls_take_streams_buffers_and_events(session, program):
    stream, ours = session.stream(), upload(program.context)
    theirs = session.upload(VALUES * 2)
    first = program.add(stream, (N,), None, theirs, ONE, wait_for=[session.event()])
    cl.enqueue_copy(stream, ours, theirs, wait_for=[first])
    cl.enqueue_fill_buffer(stream, theirs, np.int32(9), 0, 4)
    cl.wait_for_events([session.event(stream), first])
    np.testing.assert_array_equal(download(stream, ours), VALUES * 2 + 1)
    np.testing.assert_array_equal(theirs.download(), [9, *(VALUES * 2 + 1)[1:]])


def test_set_arguments_may_be_buffers_of_a_session(session, queue, program):
    kernel, buffer = cl.Kernel(program, "add"), session.upload(VALUES)
    kernel.set_args(buffer, ONE)
    cl.enqueue_nd_range_kernel(queue, kernel, (N,), None)
    cl.enqueue_nd_range_kernel(session.stream(), kernel, (N,), None)
    np.testing.assert_array_equal(buffer.download(), VALUES + 2)
    buffer.release()
    with pytest.raises(gpu.ReleasedError):
        cl.enqueue_nd_range_kernel(queue, kernel, (N,), None)


def test_another_queue_follows_the_session(session, queue, program, stall):
    buffer, result = session.zeros(N, np.int32), upload(queue.context)
    with stall(session.default_stream):
        buffer.fill(5)
        event = program.copy(queue, (N,), None, result, buffer)
        queue.flush()
        assert event.command_execution_status > 0
    assert (download(queue, result) == 5).all()


def test_the_session_follows_another_queue(session, queue, program, stall):
    buffer = session.upload(VALUES)
    with stall(queue):
        program.add(queue, (N,), None, buffer, ONE)
        assert not session.event().wait(0.05)
    np.testing.assert_array_equal(buffer.download(), VALUES + 1)


def test_arrays_take_streams_and_buffers(session):
    buffer = session.upload(VALUES)
    array = cla.Array(session.default_stream, N, np.int32, data=buffer)
    allocator = cl.tools.ImmediateAllocator(session.default_stream)
    array += cla.to_device(session.default_stream, VALUES, allocator=allocator)
    np.testing.assert_array_equal(buffer.download(), VALUES * 2)
    np.testing.assert_array_equal(array.get(), VALUES * 2)


def test_a_session_borrows_a_queue_and_wraps_an_array(queue):
    array = cla.to_device(queue, VALUES)
    with gpu.session(borrow=queue) as s:
        s.wrap(array).fill(3)
    assert (array.get() == 3).all()


def test_wrong_resources_are_refused(session, opencl_device, queue):
    with pytest.raises(gpu.ArgumentError, match="must be a stream"):
        cl.enqueue_marker(session.zeros(1, np.int32))
    with pytest.raises(gpu.ArgumentError, match="must be a buffer or event"):
        cl.enqueue_copy(queue, session.stream(), VALUES)
    with gpu.session(opencl_device) as other:
        buffer = other.upload(VALUES)
        with pytest.raises(gpu.ArgumentError, match="another OpenCL context"):
            download(queue, buffer)
        with pytest.raises(gpu.ArgumentError, match="another session"):
            download(session.default_stream, buffer)


@pytest.mark.stalls
def test_user_events_are_completed_before_a_session_waits(context):
    released = []
    with pytest.warns(RuntimeWarning, match="user event"), gpu.session(borrow=context) as s:
        cl.enqueue_barrier(s.default_stream, [cl.UserEvent(context)])
        s.adopt("decoder", released.append, kind="decoder")
    assert released == ["decoder"]
