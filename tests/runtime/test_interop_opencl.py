import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

from saferes import gpu
from tests.runtime.kernels import ADD
from tests.support import devices


@pytest.fixture
def queue(opencl_device):
    context = cl.Context([devices.raw(opencl_device)])  # On Intel's runtime, no queue keeps it.
    yield cl.CommandQueue(context)


def test_native_objects_see_our_data_and_we_see_theirs(opencl_s):
    s = opencl_s
    x, add, seen = s.upload(np.arange(4, dtype="f4")), s.kernel(ADD), np.empty(4, "f4")
    add(x, 1.0, threads=4)
    with s.default_stream.native() as queue, x.native() as raw, add.native() as kernel:
        assert raw.size == 16
        cl.enqueue_copy(queue, seen, raw)
        kernel(queue, (4,), None, raw, np.float32(10))
    add(x, 1.0, threads=4)
    with s.event().native() as event:
        event.wait()
    assert (seen.tolist(), x.download().tolist()) == ([1, 2, 3, 4], [12, 13, 14, 15])


@pytest.mark.parametrize("borrow_queue", [False, True])
def test_a_wrapped_array_is_shared_both_ways(queue, borrow_queue):
    array = cla.to_device(queue, np.arange(512, dtype="f4"))
    with gpu.session(borrow=queue if borrow_queue else queue.context) as s:
        x, own = s.wrap(array[256:]), s.empty(256, "f4")
        with s.timer() as timer:
            s.kernel(ADD)(x, 1.0, threads=256)
        assert array.get()[255:257].tolist() == [255, 257]
        array.fill(np.float32(3))
        own.copy_from(x)
        assert own.download().tolist() == [3] * 256
        own.fill(4)
        x.copy_from(own)
    assert array.get()[255:257].tolist() == [3, 4]
    assert timer.seconds >= 0


def test_a_kernel_takes_a_wrapped_array_after_our_memory_has_gone(queue):
    array = cla.to_device(queue, np.zeros(4, "f4"))
    with gpu.session(borrow=queue) as s:
        add = s.kernel(ADD)
        with s.zeros(1 << 20, "f4") as own:
            add(own, 1.0, threads=4)
        s.trim()
        add(s.wrap(array), 2.0, threads=4)
    assert array.get().tolist() == [2] * 4


@pytest.mark.stalls
def test_the_producer_is_held_until_the_work_ends(queue, stall):
    with gpu.session(borrow=queue.context) as s:
        array = cla.zeros(queue, 16, "f4")
        alive = weakref.ref(array)
        with stall(s.default_stream):
            with s.wrap(array) as x:
                x.fill(1)
            del array
            assert alive() is not None
        s.synchronize()
        assert alive() is None


def test_what_cannot_be_shared_is_refused(opencl_s, queue):
    with pytest.raises(gpu.ArgumentError, match="borrow="):
        opencl_s.wrap(cla.zeros(queue, 4, "f4"))
    with pytest.raises(gpu.ArgumentError, match="upload"):
        opencl_s.wrap(np.zeros(4))
    with gpu.session(borrow=queue) as s, pytest.raises(gpu.ArgumentError, match="contiguous"):
        s.wrap(cla.zeros(queue, 8, "f4")[::2])
    x = opencl_s.zeros(4, "f4")
    assert not hasattr(x, "__cuda_array_interface__")
    with pytest.raises(gpu.UnsupportedError, match="native"):
        np.from_dlpack(x)


def test_an_export_of_a_later_part_is_known_to_overlap_its_buffer(opencl_s):
    s, host = opencl_s, np.arange(1024, dtype="f4")
    x = s.upload(host)
    tail = x[256:].as_array()
    s.kernel(ADD)(tail[256:], 1.0, threads=512)
    s.wrap(tail).copy_from(x[:768])
    host[512:] += 1
    assert np.array_equal(x.download(), np.concatenate([host[:256], host[:768]]))


def test_a_kernel_takes_part_of_a_sub_buffer_whose_parent_was_dropped(queue):
    part = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4096)[1024:]
    array = cla.Array(queue, 768, "f4", data=part).fill(np.float32(1))
    with gpu.session(borrow=queue) as s:
        s.kernel(ADD)(array[256:], 2.0, threads=512)
    assert array.get().tolist() == [1] * 256 + [3] * 512
