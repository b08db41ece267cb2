"""What only CUDA's libraries can be."""

import weakref

import numpy as np
import pytest

from saferes import gpu
from saferes.backends import dlpack
from tests.frameworks.libraries import COPY, CuPyArrays, TorchArrays
from tests.support.devices import checked, unwatched_driver
from tests.support.programs import run


@pytest.fixture
def pt(cuda_device):
    library = TorchArrays(cuda_device)
    with library.s:
        yield library


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_tensors_that_need_gradients(pt, torch):
    weight, y = torch.nn.Parameter(torch.ones(2, device="cuda")), pt.array([0, 0])
    pt.copy(weight * 2, y, 1.0, threads=2)
    pt.copy(y, pt.s.wrap(weight), 1.0, threads=2)
    assert weight.tolist() == [4, 4]


def test_tensors_that_are_not_what_they_seem_are_refused(pt, torch):
    y, number = pt.array([0]), torch.ones(1, dtype=torch.complex64, device="cuda")
    anything = pt.s.kernel("__global__ void any(void *x) {}")
    for wrong, message in (
        (number.conj(), "resolve_conj"),
        (number.conj().imag, "resolve_neg"),
        (torch.ones(1).pin_memory(), "host memory"),
        (torch.ones(1, device="meta"), "argument 1"),
        (y.to_sparse(), "dense"),
        (y.expand(3), "contiguous"),
    ):
        with pytest.raises(gpu.ArgumentError, match=message):
            anything(wrong, threads=1)


def test_a_pytorch_without_the_c_table(cuda_device, monkeypatch, stall):
    monkeypatch.setattr(dlpack, "exchange_functions", lambda cls: (0, 0))
    pt = TorchArrays(cuda_device)
    x, stream = pt.array([1, 2]).requires_grad_(), pt.stream()
    with pt.s, pt.on(stream):
        with stall(pt.s.default_stream):
            pt.copy(x[1:], x[1:], 1.0, threads=1)
            assert x.tolist() == [1, 3]
        with pytest.raises(gpu.ArgumentError, match="host memory"):
            pt.copy(x.cpu(), x, 1.0, threads=1)


def test_a_session_in_a_context_of_its_own(cuda_device):
    run(f"""
        import pytest, torch
        from cuda.bindings import driver
        from saferes import gpu

        x, options = torch.ones(1, device="cuda"), [None] if driver.CUDA_VERSION >= 13000 else []
        context = driver.cuCtxCreate(*options, 0, 0)[1]
        driver.cuCtxPopCurrent()
        with gpu.session(borrow=context) as s:
            y = s.zeros(1, "f4")
            s.kernel({COPY!r})(x + 1, y, 1.0, threads=1)
            assert y.item() == 3
            with pytest.raises(gpu.ArgumentError, match="borrow=stream"):
                y.fill(1, stream=torch.cuda.Stream())
    """)


def test_float16_is_not_bfloat16(pt, torch):
    twice = pt.s.kernel("#include <cuda_bf16.h>\n__global__ void f(__nv_bfloat16 *x) { *x += *x; }")
    x = torch.full((1,), 3, dtype=torch.float16, device="cuda")
    with pytest.raises(gpu.ArgumentError, match=r"'f', argument 1.*float16.*to\(torch\.bfloat16\)"):
        twice(x, threads=1)
    x = x.to(torch.bfloat16)
    twice(x, threads=1)
    assert x.item() == 6


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_small_floats_go_both_ways(pt, torch, name):
    dtype = getattr(torch, name)
    tensor = torch.from_dlpack(pt.s.full(2, 1.5, dtype))
    assert (tensor.dtype, tensor.float().tolist()) == (dtype, [1.5, 1.5])
    assert pt.s.wrap(tensor)[0].item() == 1.5


def test_two_libraries_on_two_streams_are_ordered_both_ways(pt, cuda_device, stall):
    cp = CuPyArrays(cuda_device)
    x, y, first, second = pt.array([0]), cp.array([0]), pt.stream(), cp.stream()
    with cp.s, pt.on(first), cp.on(second):
        for stalled, other in ((first, second), (second, first)):
            with stall(pt.raw(stalled)):
                pt.add(x, 1)
                pt.copy(x, y, 10.0, threads=1)
                assert not pt.is_done(other)
        assert y.tolist() == [12]


def test_a_dlpack_array_is_ordered_and_held(pt, stall):
    x, ours, stream = pt.array([0]), pt.s.zeros(1, "f4"), pt.stream()
    before = pt.torch.cuda.memory_allocated()
    with pt.on(stream), stall(pt.raw(stream)):
        x += 1
        pt.copy(OnlyDLPack(x), ours, 10.0, threads=1)
        del x
        assert not pt.s.event().wait(0.05)
        assert pt.torch.cuda.memory_allocated() == before
    assert ours.item() == 11
    assert pt.torch.cuda.memory_allocated() < before


def test_a_dlpack_array_joins_a_later_tensors_stream(pt, stall):
    x, y, stream = pt.array([1]), pt.array([0]), pt.stream()
    with pt.on(stream), stall(pt.s.default_stream):
        pt.copy(OnlyDLPack(x), y, 1.0, threads=1)
        stream.synchronize()
    assert y.tolist() == [2]


def test_a_raw_stream_may_be_destroyed_after_its_launch(pt):
    driver, x = unwatched_driver(), pt.s.zeros(1, "f4")
    for _ in range(50):
        stream = checked(driver.cuStreamCreate(1))
        pt.copy(x, x, 1.0, threads=1, stream=stream)
        checked(driver.cuStreamDestroy(stream))
    pt.s.synchronize()
    assert x.item() == 50


def test_a_stream_of_cuda_core(pt):
    from cuda.core import Device

    device, x = Device(), pt.s.zeros(1, "f4")
    device.set_current()
    pt.copy(x, x, 1.0, threads=1, stream=device.create_stream())
    assert x.item() == 1


@pytest.mark.parametrize("names_stream", [False, True])
def test_a_large_wrapped_tensor_goes_at_once_and_its_next_use_follows(pt, stall, names_stream):
    torch, ours, stream = pt.torch, pt.s.zeros(1, "f4"), pt.stream()
    with pt.on(stream):
        x = torch.full((1 << 20,), 5.0, device="cuda")
        alive, address = weakref.ref(x), x.data_ptr()
        with stall(pt.s.default_stream):
            wrapped = pt.s.wrap(x, stream=stream if names_stream else None)
            pt.copy(wrapped, ours, 0.0, threads=1, stream=pt.s.default_stream)
            del x, wrapped
            assert alive() is None
            assert torch.full((1 << 20,), -1.0, device="cuda").data_ptr() == address
    assert ours.item() == 5


def test_a_large_tensor_from_another_stream_is_not_reused_under_our_work(pt, stall):
    torch, ours, side = pt.torch, pt.s.zeros(1, "f4"), pt.stream()
    x = torch.full((1 << 20,), 5.0, device="cuda")
    torch.cuda.synchronize()
    with stall(pt.raw(side)):
        with pt.on(side):
            pt.copy(pt.s.wrap(x, stream=side), ours, 0.0, threads=1)
        del x
        torch.full((1 << 20,), -1.0, device="cuda")
        torch.cuda.current_stream().synchronize()
    assert ours.item() == 5


def test_jax(cuda_device):
    run(f"""
        import jax.numpy as jnp, pytest
        from saferes import gpu

        with gpu.session(backend="cuda") as s:
            copy, y = s.kernel({COPY!r}), s.zeros(2, "f4")
            big = jnp.ones((4096, 4096))
            x = (big @ big @ big)[0, :2]
            copy(x, y, 1.0 * 2**24, threads=2)
            assert y.download().tolist() == [2**25] * 2
            with pytest.raises(gpu.ArgumentError, match="argument 2.*read-only"):
                copy(y, x, 1.0, threads=2)
            s.graph(lambda: copy(jnp.arange(2.0), y, 1.0, threads=2))()
            assert y.download().tolist() == [1, 2]
            assert s.wrap(jnp.full(1, 3, jnp.bfloat16)).item() == 3
    """)


def test_numba(cuda_device):
    run(f"""
        import numpy
        numpy.row_stack = numpy.vstack  # Some releases of Numba need what NumPy 2.5 removed.
        from numba import cuda
        from cuda.bindings.driver import CUstream
        from saferes import gpu
        from tests.support.stall import stall

        with gpu.session(backend="cuda") as s:
            copy, stream = s.kernel({COPY!r}), cuda.stream()
            x = cuda.to_device(numpy.arange(3, dtype="f4"))
            copy(x[1:], x[1:], 10.0, threads=2)
            assert x.copy_to_host().tolist() == [0, 11, 12]
            y, ours = cuda.to_device(numpy.ones(1, "f4"), stream), s.zeros(1, "f4")
            with stall(CUstream(y.__cuda_array_interface__["stream"])):
                copy(y, ours, 1.0, threads=1)
                ours.copy_from(ours)
                assert not s.event().wait(0.05)
            assert ours.item(stream=stream) == 2
    """)


def test_a_structured_cupy_array(cuda_s, cupy):
    kernel = cuda_s.kernel("struct P { int a; float b; }; __global__ void f(P *p) { p->b = p->a; }")
    x = cupy.asarray(np.array([3, 0], "i4")).view(np.dtype([("a", "i4"), ("b", "f4")]))
    kernel(x, threads=1)
    assert cuda_s.wrap(x).item() == (3, 3.0)
