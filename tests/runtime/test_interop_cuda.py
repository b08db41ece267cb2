"""These need CuPy, PyTorch and Numba beside an NVIDIA GPU."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from saferes import gpu
from tests.runtime.kernels import ADD
from tests.support.devices import checked
from tests.support.programs import run


@pytest.fixture
def s(cuda_s):
    return cuda_s


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def driver():
    from cuda.bindings import driver

    return driver


@pytest.fixture(params=["torch", "cupy dlpack", "cupy interface"])
def consume(request):
    library = pytest.importorskip(request.param.split()[0])
    return library.asarray if "interface" in request.param else library.from_dlpack


def test_a_consumer_sees_our_queued_work_and_we_see_its(s, stall, consume):
    add, x = s.kernel(ADD), s.zeros((2, 4), "f4")
    with stall(s.default_stream) as latch:
        add(x, 1.0, threads=8)
        latch.open_after(0.1)
        theirs = consume(x)
        assert theirs.tolist() == [[1] * 4] * 2
    theirs += 2
    add(x, 1.0, threads=8)
    assert x.download().tolist() == theirs.tolist() == [[4] * 4] * 2


@pytest.mark.parametrize("maker", ["scope", "frame"])
def test_an_export_outlives_its_scope_and_session(cuda_device, consume, maker):
    before = gpu.stats().exported_bytes
    with gpu.session(cuda_device) as s:
        arena = s.arena(1 << 20)
        new = arena.frame if maker == "frame" else s.scope
        with new() as inner:
            theirs = consume(inner.full(1000, 5, "f4")[10:20])
        with new() as inner:
            inner.full(1000, -1, "f4")
        kept = 1 << 20 if maker == "frame" else 4000  # A frame's buffer keeps its slab.
        assert s.stats().exported_bytes == kept
    assert gpu.stats().exported_bytes == before + kept
    assert (theirs + 1).tolist() == [6] * 10
    del theirs
    gc.collect()
    assert gpu.stats().exported_bytes == before


def test_an_export_is_freed_after_its_last_consumer(s, torch):
    from tests.witness.cuda import is_allocated

    with s.zeros(1 << 20, "f4") as x:
        tensor = torch.from_dlpack(x)
    address = tensor.data_ptr()
    s.trim()
    assert is_allocated(address)
    del tensor
    s.trim()
    assert not is_allocated(address)


def test_empty_and_odd_exports(s, torch):
    assert torch.from_dlpack(s.empty((0, 3), "f4")).shape == (0, 3)
    assert torch.from_dlpack(s.full((), 2, "i8")).item() == 2
    with pytest.raises(gpu.UnsupportedError, match="dtype"):
        s.zeros(2, "i1,f4").__dlpack__()


def test_a_numba_kernel_takes_a_buffer(cuda_device):
    pytest.importorskip("numba")
    run("""
        import numpy
        numpy.row_stack = numpy.vstack  # Some releases of Numba need what NumPy 2.5 removed.
        from numba import cuda
        from saferes import gpu

        @cuda.jit
        def double(x):
            x[cuda.grid(1)] *= 2

        with gpu.session(backend="cuda") as s:
            x = s.upload([1.0, 2.0, 3.0])
            double[1, 3](x)
            assert x.download().tolist() == [2, 4, 6]
    """)


def test_a_wrapped_array_is_ordered_with_its_stream_both_ways(s, stall, cupy, driver):
    add, array, stream = s.kernel(ADD), cupy.zeros(8, "f4"), cupy.cuda.Stream(non_blocking=True)
    array += 0  # Loading CuPy's kernel may wait for the device.
    x = s.wrap(array)
    with stream, stall(driver.CUstream(stream.ptr)):
        array += 1
        add(x, 10.0, threads=8)
        assert not s.event().wait(timeout=0.05)
    s.synchronize()
    with stream, stall(s.default_stream):
        add(x, 100.0, threads=8)
        array += 1000
        assert not stream.done
    stream.synchronize()
    assert array.tolist() == [1111] * 8


def test_a_wrapped_tensor_is_held_until_the_work_ends(s, stall, torch):
    tensor = torch.zeros(8, device="cuda")
    alive = weakref.ref(tensor)
    with stall(s.default_stream):
        with s.wrap(tensor) as x:
            x.fill(1)
        del tensor
        assert alive() is not None
    s.synchronize()
    assert alive() is None


def test_allocating_does_not_wait_behind_a_wrapped_array(s, stall, cupy):
    x = s.wrap(cupy.zeros(8, "f4"))
    with stall(s.default_stream):
        x.fill(1)
        fresh = s.full(1 << 20, 2, "f4")
        side = s.stream()
        fresh[:8].copy_from(x, stream=side)
    assert fresh.download()[7:9].tolist() == [1, 2]


def test_what_cannot_be_wrapped_is_refused(s, torch, cupy):
    for array, message in (
        (torch.zeros(4), "upload"),
        (cupy.zeros((4, 4)).T, "contiguous"),
    ):
        with pytest.raises(gpu.ArgumentError, match=message):
            s.wrap(array)


def test_wrap_pointer_checks_its_range(s, driver):
    with s.activate():
        pointer = checked(driver.cuMemAlloc(4096))
        s.wrap_pointer(pointer, 1024, "f4").fill(2)
        assert s.wrap_pointer(int(pointer) + 8, 2, "f4").download().tolist() == [2, 2]
        with pytest.raises(gpu.ArgumentError, match="past the end"):
            s.wrap_pointer(pointer, 1 << 30, "f4")
        with pytest.raises(gpu.ArgumentError, match="no memory"):
            s.wrap_pointer(np.zeros(4).ctypes.data, 4, "f4")
        s.synchronize()
        checked(driver.cuMemFree(pointer))


def test_native_objects_are_the_bindings_own(s, driver):
    x, seen = s.full(4, 3, "f4"), np.empty(4, "f4")
    with s.activate(), x.native() as pointer, s.event().native() as event:
        checked(driver.cuMemcpyDtoH(seen, pointer, 16))
        checked(driver.cuEventSynchronize(event))
        checked(driver.cuMemsetD32(pointer, 0, 2))
    assert (seen.tolist(), x.download().tolist()) == ([3] * 4, [0, 0, 3, 3])


def test_a_borrowed_context_is_left_as_it_was_in_every_thread(cuda_device, driver):
    def work(_):
        x = s.zeros(4, "f4")
        for _ in range(3):
            add(x, 1.0, threads=4)
        s.graph(lambda: add(x, 1.0, threads=4))()
        return x.download().sum(), int(checked(driver.cuCtxGetCurrent()))

    options = [None] if driver.CUDA_VERSION >= 13000 else []
    context = checked(driver.cuCtxCreate(*options, 0, cuda_device.handle))
    checked(driver.cuCtxPopCurrent())
    before = int(checked(driver.cuCtxGetCurrent()))
    with gpu.session(borrow=context) as s, ThreadPoolExecutor(2) as pool:
        add = s.kernel(ADD)
        assert [work(0), *pool.map(work, range(2))] == [(16, before), (16, 0), (16, 0)]
        with s.activate():
            assert int(checked(driver.cuCtxGetCurrent())) == int(context)
    assert int(checked(driver.cuCtxGetCurrent())) == before
    checked(driver.cuCtxDestroy(context))


def test_borrowed_streams_carry_our_work(cuda_device, torch, cupy):
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream(), cupy.cuda.Stream()):
        with gpu.session(borrow=stream) as s, s.default_stream.native() as raw:
            x = s.zeros(4, "f4")
            s.kernel(ADD)(x, 1.0, threads=4)
            assert x.download().sum() == 4
            assert int(raw) == (stream.ptr if hasattr(stream, "ptr") else stream.cuda_stream)
        stream.synchronize()
