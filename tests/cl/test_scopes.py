"""What scopes release and count."""

import gc
import threading

import numpy as np
import pyopencl
import pytest

import saferes.cl as cl
from saferes.backends.opencl import api
from saferes.errors import ArgumentError, ReleasedError
from saferes.lifetime.ledger import stats
from saferes.lifetime.owner import owner
from tests.cl.support import COMPLETE, RW, SOURCE, VALUES, N, download, line, upload
from tests.witness.opencl import OpenCLWitness


def from_a_handle(context):
    theirs = pyopencl.Buffer(context, RW, 64)
    return cl.MemoryObject.from_int_ptr(theirs.int_ptr)


FORMAT = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT8)
MAKERS = {
    "buffer": upload,
    "sub-buffer": lambda context: upload(context)[:512],
    "over host memory": lambda context: cl.Buffer(
        context, RW | cl.mem_flags.USE_HOST_PTR, hostbuf=VALUES.copy()
    ),
    "from a handle": from_a_handle,
    "image": lambda context: cl.create_image(context, RW, FORMAT, shape=(8, 8)),
    "image from an array": lambda context: cl.image_from_array(
        context, np.zeros((8, 8, 4), np.uint8), 4
    ),
    "allocator": lambda context: cl.tools.DeferredAllocator(context)(64),
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def test_a_scope_releases_memory_that_is_still_referred_to(context, make, ledger):
    with OpenCLWitness() as witness, pytest.raises(KeyError), owner():
        memory = make(context)
        assert ledger.bytes > 0 and witness.live["mem"] > 0
        raise KeyError
    witness.assert_clean()
    assert memory.released and (ledger.live, ledger.bytes, ledger.pending_bytes) == ({}, 0, 0)


def test_dropped_memory_goes_before_its_scope_ends(context, make, ledger):
    with make(context):
        one = ledger.bytes  # A GPU pads an image.
    with owner() as scope, OpenCLWitness() as witness:
        for _ in range(50):
            make(context)
            assert witness.live["mem"] == 0
        assert scope.stats().peak_bytes == one
        assert ledger.live == {"owner": 1}


def test_use_after_release_raises(queue, make):
    with make(queue.context) as memory:
        assert not memory.released
    memory.release()
    for use in (
        lambda: memory.size,
        lambda: memory.int_ptr,
        lambda: memory.get_info(cl.mem_info.FLAGS),
        lambda: cl.enqueue_copy(queue, np.empty(4, np.int32), memory),
        lambda: cl.enqueue_copy(queue, memory, VALUES),
        lambda: cl.enqueue_copy(queue, upload(queue.context), memory),
        lambda: cl.enqueue_fill_buffer(queue, mem=memory, pattern=np.int32(0), offset=0, size=4),
        lambda: cl.enqueue_migrate_mem_objects(queue, [memory]),
        lambda: cl.enqueue_map_buffer(queue, memory, cl.map_flags.READ, 0, (1,), np.int32),
        lambda: pyopencl.enqueue_copy(queue, memory, VALUES),
        lambda: memory.__enter__(),
    ):
        with pytest.raises(ReleasedError):
            use()
    assert "released" in repr(memory)


def test_pyopencl_itself_refuses_released_memory(queue, make, ledger):
    theirs = pyopencl.Kernel(pyopencl.Program(queue.context, SOURCE).build(), "add")
    with make(queue.context) as memory:
        cls, found = type(memory), {memory: "found"}
    with pytest.raises(pyopencl.LogicError):
        theirs.set_arg(0, memory)
    with pytest.raises(TypeError):
        pyopencl.enqueue_fill_buffer(queue, memory, np.int32(0), 0, 4)
    assert isinstance(memory, cls) and found[memory] == "found"
    assert memory != make(queue.context)  # Which may have the same handle.


def test_the_error_names_both_lines(context):
    with owner():
        buffer, made = cl.Buffer(context, RW, 64), line()
    with pytest.raises(ReleasedError, match=rf"(?s)64 bytes.*test_scopes.py:{made}\b.*owner ended"):
        buffer[:8]


def test_outside_a_scope_objects_are_only_counted(context, ledger):
    buffer, made = cl.Buffer(context, RW, 12345), line()
    with owner():
        pass
    assert (buffer.size, ledger.live) == (12345, {"buffer": 1})
    assert (__file__, made) in [(site.file, site.line) for site in stats().sites]
    del buffer
    assert (ledger.live, ledger.created["buffer"]) == ({}, 1)


def test_the_innermost_scope_of_this_thread_owns(context):
    elsewhere = []
    with owner() as outer:
        first = upload(context)
        with owner():
            second, moved = upload(context), upload(context).move_to(outer)
            thread = threading.Thread(target=lambda: elsewhere.append(upload(context)))
            thread.start()
            thread.join()
        assert (first.released, second.released, moved.released) == (False, True, False)
        assert outer.stats().bytes == 2 * VALUES.nbytes
    assert first.released and moved.released and not elsewhere[0].released


def test_a_sub_buffer_outlives_the_release_of_its_parent(queue):
    parent = upload(queue.context)
    part = parent.get_sub_region(512, 512)
    parent.release()
    np.testing.assert_array_equal(download(queue, part, 128), VALUES[128:])


def test_what_has_no_release_goes_with_its_last_reference(context, ledger):
    with OpenCLWitness() as witness:
        with owner() as scope:
            own_context = cl.Context.from_int_ptr(context.int_ptr)
            queue = cl.CommandQueue(own_context)
            program = cl.Program(own_context, SOURCE).build()
            kernel = cl.Kernel(program, "add")
            sampler = cl.Sampler(
                own_context, False, cl.addressing_mode.NONE, cl.filter_mode.NEAREST
            )
            event = kernel(queue, (N,), None, upload(own_context), np.int32(1))
        kinds = dict.fromkeys(["context", "queue", "program", "kernel", "sampler", "event"], 1)
        assert ledger.live == kinds
        assert scope.stats().created == {**kinds, "buffer": 1}
        event.wait()
        del own_context, queue, program, kernel, sampler, event
        assert ledger.live == {}
    witness.assert_clean()


def test_events_are_counted_exactly_and_by_line(queue, program, ledger):
    buffer, kept = upload(queue.context), []
    with owner() as scope, OpenCLWitness() as witness:
        for index in range(500):
            event, made = program.add(queue, (N,), None, buffer, np.int32(1)), line()
            if index % 10 == 0:
                kept.append(event)
            assert witness.live["event"] <= 2 * len(kept) + 40
        del event
        rows = [(site.line, site.count) for site in scope.stats().sites if site.kind == "event"]
        assert rows == [(made, 50)]
        assert (scope.stats().created["event"], witness.live["event"]) == (500, 50)
        kept.clear()
        assert "event" not in ledger.live
    np.testing.assert_array_equal(download(queue, buffer), VALUES + 500)


def test_a_collection_frees_the_last_dropped_event(queue):
    with OpenCLWitness() as witness:
        cl.enqueue_marker(queue).wait()
        gc.collect()
    witness.assert_clean()


@pytest.mark.stalls
def test_a_scope_completes_its_unset_user_events(queue):
    buffer, host = upload(queue.context), np.zeros(N, np.int32)
    with pytest.warns(RuntimeWarning, match="user event") as caught, owner():
        cl.UserEvent(queue.context).set_status(COMPLETE)
        gates, made = [cl.UserEvent(queue.context)], line()
        cl.enqueue_copy(queue, host, buffer, is_blocking=False, wait_for=[gates.pop()])
    assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, made)]
    np.testing.assert_array_equal(host, VALUES)


WITH_HANDLES = {
    "Buffer": upload,
    "Image": MAKERS["image"],
    "MemoryObject": lambda context: cl.tools.MemoryPool(
        cl.tools.ImmediateAllocator(cl.CommandQueue(context))
    )(64),
    "Context": lambda context: cl.Context.from_int_ptr(context.int_ptr),
    "CommandQueue": cl.CommandQueue,
    "Program": lambda context: cl.Program(context, SOURCE).build(),
    "Kernel": lambda context: cl.Program(context, SOURCE).build().add,
    "Sampler": lambda context: cl.Sampler(
        context, False, cl.addressing_mode.NONE, cl.filter_mode.NEAREST
    ),
}


@pytest.mark.parametrize("name", WITH_HANDLES)
def test_a_handle_that_is_owned_cannot_be_taken_over(context, name):
    with OpenCLWitness() as witness:
        with owner():
            cls, value = getattr(cl, name), WITH_HANDLES[name](context)
            with pytest.raises(ArgumentError, match=r"twice.*made at .*Pass retain=True"):
                cls.from_int_ptr(value.int_ptr, retain=False)
            assert cls.from_int_ptr(value.int_ptr, retain=True).int_ptr == value.int_ptr
        del value
    assert not witness.double_frees


@pytest.mark.parametrize("end", ["drop", "release"])
def test_a_handle_can_be_taken_over_once_it_is_not_owned(context, end):
    with OpenCLWitness() as witness, owner():
        buffer = upload(context)
        handle = buffer.int_ptr
        assert api.function("clRetainMemObject")(handle) == 0
        if end == "release":
            buffer.release()
        else:
            del buffer
        assert cl.Buffer.from_int_ptr(handle, retain=False).size == VALUES.nbytes
    witness.assert_clean()
