"""Advice that only a CUDA session gives."""

import importlib
import types

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu
from tests.advice.support import advised, held, struct_of

Span = struct_of("Span", data=NDArray[np.float32])
SOURCE = """
__device__ float table[2] = {1, 2};
__global__ void copy(const float *x, int step, float *y) { y[threadIdx.x] = x[threadIdx.x * step]; }
__global__ void by_value(Span span, float *y) { *y = *span.data; }
__global__ void look(cudaTextureObject_t image, float *y) { *y = tex2D<float>(image, 1.5f, .5f); }
__global__ void set(float value, float *y) { *y = value; }"""
GRID = np.float32([[1, 2], [3, 4]])


@pytest.fixture(scope="module")
def s(cuda_device):
    with gpu.session(cuda_device) as session:
        yield session


@pytest.fixture(scope="module")
def k(s):
    return s.program(SOURCE, structs=[Span])


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def cupy():
    return importlib.import_module("cupy")


@pytest.fixture
def read(s, k):
    def two_numbers(x, step=1):
        out = s.zeros(2, "f4")
        k["copy"](x, step, out, grid=1, block=2)
        return held(out)

    return two_numbers


def test_tensors_on_the_wrong_side(s, read, torch):
    tensor = torch.tensor([1.0, 2])
    with advised("as with tensor.cuda(), or s.upload() it"):
        read(tensor)
    assert read(tensor.cuda()) == read(s.upload(tensor)) == [1, 2]
    tensor = tensor.cuda()
    with advised("pass tensor.cpu(), or use s.wrap(tensor)"):
        s.upload(tensor)
    assert held(s.upload(tensor.cpu())) == held(s.wrap(tensor)) == [1, 2]


def test_a_cupy_array_given_as_host_data(s, cupy):
    array = cupy.asarray(GRID)
    with advised("s.wrap() gives a buffer over it", "copy it to the host first"):
        s.upload(array)
    assert held(s.wrap(array)) == held(s.upload(array.get())) == GRID.tolist()


def test_tensors_with_gaps(s, read, torch):
    tensor = torch.tensor(GRID).cuda()
    with advised("tensor.contiguous(), or pass gpu.strided(array)"):
        read(tensor[:, 0])
    assert read(tensor[:, 0].contiguous()) == read(gpu.strided(tensor[:, 0]), 2) == [1, 3]
    with advised("transpose() the buffer, or pass a copy such as tensor.contiguous()"):
        s.wrap(tensor.T)
    assert (
        held(s.wrap(tensor).transpose()) == held(s.wrap(tensor.T.contiguous())) == [[1, 3], [2, 4]]
    )


def test_complex_tensors(read, torch):
    tensor = torch.tensor([1 + 2j], dtype=torch.complex64).cuda().conj()
    with advised("call resolve_conj().resolve_neg()"):
        read(tensor)
    tensor = tensor.resolve_conj().resolve_neg()
    with advised("view(torch.float32) on a tensor"):
        read(tensor)
    assert read(tensor.view(torch.float32)) == [1, -2]


def test_exports(s, k, torch):
    backwards = s.upload(GRID[0])[::-1]
    with advised("copy() it first, or use as_array()", error=BufferError):
        backwards.__dlpack__()
    assert torch.from_dlpack(backwards.copy()).tolist() == backwards.as_array().tolist() == [2, 1]
    table, buffer = k.symbol("table", np.float32), s.empty(2, "f4")
    with advised("copy it into a buffer", error=BufferError):
        table.as_array()
    buffer.copy_from(table)
    assert buffer.as_array().tolist() == [1, 2]


def test_an_address(s, read):
    x = s.upload(GRID[0])
    with x.native() as address:
        with advised("s.wrap_pointer() makes a Buffer of it"):
            read(address)
        assert read(s.wrap_pointer(address, 2, "f4")) == [1, 2]
    with advised("use upload() for host data"):
        s.wrap_pointer(GRID.ctypes.data, 2, "f4")


def test_a_struct_with_host_data_by_value(s, k):
    span, out = Span(data=[5]), s.zeros(1, "f4")
    with advised("so upload it first"):
        k["by_value"](span, out, threads=1)
    k["by_value"](s.upload(span), out, threads=1)
    assert out.item() == 5


def test_an_image_for_a_texture_object(s, k):
    image, out = s.image(GRID), s.zeros(1, "f4")
    with advised("a cudaTextureObject_t takes image.texture(sampler)"):
        k["look"](image, out, threads=1)
    k["look"](image.texture(gpu.sampler()), out, threads=1)
    assert out.item() == 2


def test_the_long_axis(s, k):
    out = s.zeros(1, "f4")
    with advised("put the long axis first"):
        k["set"](3, out, grid=(1, 70_000), block=1)
    k["set"](3, out, grid=(70_000, 1), block=1)
    assert out.item() == 3


def test_what_their_capture_cannot_hold(s, k, torch):
    out, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    kernel, copy, param, value = k["set"], k["copy"], s.param("f4", 1), s.zeros(1, "f4")
    torch.cuda.synchronize()

    def step():
        copy(value, 0, out, grid=1, block=1)

    ours = s.graph(step)
    with torch.cuda.graph(graph):
        with advised("a buffer of one element that you fill between replays"):
            kernel(param, out, threads=1)
        with advised("call its function in the capture instead"):
            ours()
        with advised("Do it before the capture, or between replays"):
            value.upload([7])
        step()
    value.upload([7])
    s.synchronize()
    graph.replay()
    assert out.item() == 7


def test_a_captured_graph_in_another(s, k):
    kernel, out = k["set"], s.zeros(1, "f4")

    def step():
        kernel(3, out, threads=1)

    captured = s.graph(step, capture=True)
    with advised("cannot be replayed into another; call its function"):
        s.graph(captured)
    s.graph(step)()
    assert out.item() == 3


def test_the_binary_of_opencl_c(s):
    source, out = "__kernel void three(__global float *y) { *y = 3; }", s.zeros(1, "f4")
    with advised("compile it again"):
        s.program(source).binary()
    s.program(source)["three"](out, threads=1)
    assert out.item() == 3


def test_the_size_of_a_cluster(s, k):
    out = s.zeros(1, "f4")
    for grid, cluster, advice, cured in (
        (5, 2, "round it up", {"grid": 6, "cluster": 2}),
        (64, 64, "use fewer: 8 fit", {"grid": 64, "cluster": 8}),
    ):
        with advised(advice):
            k["set"](grid, out, grid=grid, block=32, cluster=cluster)
        k["set"](grid, out, block=32, **cured)
        assert out.item() == grid


def test_what_cannot_be_borrowed(cuda_device, torch):
    driver = importlib.import_module("cuda.bindings.driver")
    with advised("the per-thread default stream differs by thread; borrow another"):
        gpu.session(borrow=driver.CUstream(2))
    stream = torch.cuda.Stream()
    with gpu.session(borrow=stream) as other:
        assert held(other.upload(GRID)) == GRID.tolist()


def test_an_array_with_a_mask(read, cupy):
    data, mask = cupy.asarray(GRID[0]), cupy.asarray(np.float32([1, 0]))
    masked = types.SimpleNamespace(
        __cuda_array_interface__={**data.__cuda_array_interface__, "mask": mask}
    )
    with advised("pass the data and the mask apart"):
        read(masked)
    assert (read(data), read(mask)) == ([1, 2], [1, 0])
