"""Strided views of buffers, against NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.typing import NDArray

from saferes import gpu
from saferes.runtime.resources import host_moves

DTYPES = ["u1", "i2", "f4", "f8", "c16", "S3", [("a", "i4"), ("b", "u1", (8,))]]
GRID = np.arange(48, dtype=np.float32).reshape(6, 8)
SCALE = """
__kernel void scale(__global float *x, long step) { x[get_global_id(0) * step] *= 2; }"""

examples = settings(
    max_examples=150,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def noise(shape, dtype, seed=0):
    dtype = np.dtype(dtype)
    data = np.random.default_rng(seed).integers(1, 100, (*shape, dtype.itemsize), np.uint8)
    return data.view(dtype).reshape(shape)


def draw_view(data, host, buffer):
    """The same view of both: indexed twice, with a transposition between."""
    for _ in range(2):
        index = data.draw(basic_indices(host.shape, allow_newaxis=True), label="index")
        index = index if isinstance(index, tuple) else (index,)
        host, buffer = host[index if ... in index else (*index, ...)], buffer[index]
        order = data.draw(st.permutations(range(host.ndim)), label="order")
        host, buffer = host.transpose(order), buffer.transpose(order)
    return host, buffer


@examples
@given(st.data(), array_shapes(max_dims=6, max_side=5), st.sampled_from(DTYPES))
def test_a_view_does_as_numpys_does(s, data, shape, dtype):
    host = noise(shape, dtype)
    with s.upload(host) as buffer:
        expected, view = draw_view(data, host, buffer)
        assert (view.shape, view.nbytes) == (expected.shape, expected.nbytes)
        assert view.contiguous == expected.flags.c_contiguous
        for length, ours, numpys in zip(view.shape, view.strides, expected.strides, strict=True):
            assert ours == numpys or length < 2 or not view.size
        assert np.array_equal(view.download(), expected)
        assert np.array_equal(view.copy().download(), expected)
        expected[...] = new = noise(expected.shape[::-1], dtype, 1).T
        view.upload(new)
        assert np.array_equal(buffer.download(), host)
        axes = data.draw(st.integers(0, min(1, expected.ndim)), label="axes of the value")
        expected[...] = value = noise(expected.shape[expected.ndim - axes :], dtype, 2)
        view.fill(value)
        assert np.array_equal(buffer.download(), host)


@st.composite
def slices_of(draw, length, count):
    most = (length - 1) // (count - 1) if count > 1 else 3
    step = draw(st.integers(1, most))
    start = draw(st.integers(0, length - 1 - (count - 1) * step))
    last = start + (count - 1) * step
    backwards = slice(last, start - 1 if start else None, -step)
    return backwards if draw(st.booleans()) else slice(start, last + 1, step)


@examples
@given(st.data(), array_shapes(max_dims=3, max_side=9), st.sampled_from(DTYPES))
def test_overlapping_copies_give_what_numpy_gives(s, data, shape, dtype):
    host = noise(shape, dtype)
    counts = [data.draw(st.integers(1, length)) for length in shape]
    target, source = (
        tuple(data.draw(slices_of(*axis)) for axis in zip(shape, counts, strict=True))
        for _ in range(2)
    )
    with s.upload(host) as buffer:
        buffer[target].copy_from(buffer[source])
        host[target] = host[source].copy()
        assert np.array_equal(buffer.download(), host)


def test_a_matrix_is_transposed_in_place(s):
    x = s.upload(GRID[:, :6])
    x.copy_from(x.T)
    assert np.array_equal(x.download(), GRID[:, :6].T)


def test_a_flat_side_fits_any_shape(s):
    x, flat = s.upload(GRID), s.zeros(24, np.float32)
    flat[::2].copy_from(x[1:4, ::2])
    assert np.array_equal(flat.download()[::2], GRID[1:4, ::2].ravel())
    x[:3, None, 4:].copy_from(flat[-2::-2])
    assert np.array_equal(x.download()[:3, 4:].ravel(), GRID[1:4, ::2].ravel()[::-1])
    x[:, 0].upload([1, 2, 3, 4, 5, 6])
    assert x[:, :1].download(np.empty(6, np.float32)).tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("shape", [(70_000, 3), (3, 70_000), (300, 1031)])
def test_long_axes_are_copied_whole(s, shape):
    shape = tuple(min(n, 1100) for n in shape) if "Oclgrind" in s.device.name else shape
    host = noise(shape, "i2")
    x = s.upload(host)
    for index in np.s_[1:, 1:], np.s_[::-1, ::2]:
        assert np.array_equal(x[index].download(), host[index])


def test_rows_of_bytes_are_copied_from_and_to_any_alignment(device):
    host = noise((9, 141), "u1")
    with gpu.session(device, exact=True) as s:  # So that Oclgrind sees a load past either end.
        x = s.upload(host)
        for to, origin, length in itertools.product((0, 3, 6), (0, 1, 4), (128, 131, 135)):
            y, expected = s.zeros((9, 142), np.uint8), np.zeros((9, 142), np.uint8)
            for source in np.s_[:, origin : origin + length], np.s_[::-1, -length:]:
                y[:, to : to + length].copy_from(x[source])
                expected[:, to : to + length] = host[source]
                assert np.array_equal(y.download(), expected)


def test_host_arrays_may_be_strided_too(s):
    x, out = s.zeros((8, 12), np.float32), np.zeros((16, 6), np.float32)
    x[:, ::2].upload(GRID.T.astype(">f4"))
    x[:, ::2].download(out[::-2])
    assert np.array_equal(out[::-2], GRID.T) and not out[::2].any()


def test_pinned_buffers_go_to_and_from_views(s):
    x, pinned = s.upload(GRID), s.pinned((6, 3), np.float32)
    x[:, 1:4].download(pinned, wait=False).wait()
    assert np.array_equal(pinned.array, GRID[:, 1:4])
    x[::-1, 5:].upload(pinned, wait=False)
    assert np.array_equal(x.download()[::-1, 5:], GRID[:, 1:4])


@pytest.mark.interpreted
@pytest.mark.parametrize("most", [3, 8, 50, 200])
def test_a_large_view_goes_in_parts(s, monkeypatch, most):
    monkeypatch.setattr(host_moves, "_MAX_PACKED_BYTES", most)
    host = noise((3, 4, 10), "f4")
    x = s.upload(host)
    host[::-1, :, ::2] = new = noise((3, 4, 5), "f4", 1)
    x[::-1, :, ::2].upload(new)
    assert np.array_equal(x.download(), host)
    assert np.array_equal(x[:, ::3].download(), host[:, ::3])


def test_a_large_view_needs_little_scratch_memory(device):
    with gpu.session(device, memory_limit=360 << 10) as s:
        x = s.full((256, 256), 1, np.float32)
        x[-1, -1:].fill(5)
        found = x[:, 1:].download()
        assert found[-1, -1] == 5 and found.sum() == found.size + 4
        with pytest.raises(gpu.OutOfMemoryError, match=r"needs scratch memory.*memory_limit"):
            x.copy_from(x.T)
        with s.empty((360 << 10) - x.nbytes, np.uint8):
            assert np.array_equal(x[:, 1:].download(), found)


def test_two_wrappings_of_one_array_may_overlap(s):
    x = s.upload(GRID[:, :6])
    array = x.as_array()
    s.wrap(array).copy_from(s.wrap(array).T)
    assert np.array_equal(x.download(), GRID[:, :6].T)
    x.copy_from(s.wrap(array).T)
    s.wrap(array[1:]).copy_from(s.wrap(array[:-1]))
    assert np.array_equal(x.download(), GRID[[0, 0, 1, 2, 3, 4], :6])


def test_a_buffer_object_may_lie_in_misaligned_host_memory(opencl_device):
    import pyopencl as cl
    from pyopencl.array import Array

    host = np.arange(1 + 8 * 8, dtype=np.float32)[1:].reshape(8, 8)
    context = cl.Context([cl.Device.from_int_ptr(opencl_device.handle)])
    queue = cl.CommandQueue(context)
    data = cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    with gpu.session(borrow=queue) as s:
        wrapped = s.wrap(Array(queue, host.shape, host.dtype, data=data))
        assert np.array_equal(wrapped[::2].download(), host[::2])


def test_views_work_while_their_session_ends(device):
    saved = []

    def save(_):
        saved.append(column.download())
        flat.copy_from(column)
        saved.append(flat.download())

    with gpu.session(device) as s:
        x, flat = s.upload(GRID), s.zeros(6, np.float32)
        column = x[:, 2]
        s.adopt(None, save, kind="saver")
        x[:, 0].fill(0)
    assert np.array_equal(saved[0], GRID[:, 2]) and np.array_equal(saved[1], GRID[:, 2])


def test_views_are_recorded_in_graphs(s):
    x, edge = s.upload(GRID), s.zeros(6, np.float32)

    def shift():
        edge.copy_from(x[:, -1])
        x[:, 1:].copy_from(x[:, :-1])
        x[:, 0].copy_from(edge)
        x[::2, 4].fill(-1)

    graph, expected = s.graph(shift), GRID.copy()
    for _ in range(3):
        graph()
        expected = np.roll(expected, 1, 1)
        expected[::2, 4] = -1
    assert np.array_equal(x.download(), expected)


def test_views_are_ordered_across_streams(s, stall):
    x, y, other = s.upload(GRID), s.zeros((6, 4), np.float32), s.stream()
    x[:, 0].fill(0)  # Loading the kernel would wait for the stream.
    with stall(other) as latch:
        x[:, ::2].fill(7, stream=other)
        y.copy_from(x[:, ::2])
        latch.open_after(0.05)
        assert (y.download() == 7).all()


def test_another_dtype_keeps_the_strides(s):
    x = s.upload(GRID)
    assert np.array_equal(x[:, ::3].view(np.int32).download(), GRID[:, ::3].view(np.int32))
    assert np.array_equal(x[::2, 2:6].view(np.float64).download(), GRID[::2, 2:6].view(np.float64))
    assert np.array_equal(x[::2, 4:].view(gpu.float2).download(), GRID[::2, 4:].reshape(3, 2, 2))
    with pytest.raises(gpu.ArgumentError, match="not contiguous"):
        x[:, ::2].view(np.float64)


def test_a_kernel_takes_a_view_only_through_strided(s):
    x, scale = s.upload(GRID), s.kernel(SCALE)
    with pytest.raises(gpu.ArgumentError, match=r"not contiguous.*copy\(\).*gpu\.strided"):
        scale(x[:, 0], 1, threads=6)
    scale(gpu.strided(x[:, 0]), 8, threads=6)
    scale(twin := x[:, 1].copy(), 1, threads=6)
    assert np.array_equal(x.download()[:, :2], GRID[:, :2] * [2, 1])
    assert np.array_equal(twin.download(), GRID[:, 1] * 2)
    if s.device.real_pointers:
        scale(gpu.strided(x[::-2, 3]), -16, threads=3)
        assert np.array_equal(x.download()[:, 3], GRID[:, 3] * [1, 2, 1, 2, 1, 2])
    else:
        with pytest.raises(gpu.ArgumentError, match="backwards"):
            scale(gpu.strided(x[::-2, 0]), -16, threads=3)


@gpu.struct
class Holder:
    data: gpu.Buffer[np.float32]
    other: NDArray[np.float32]


def test_what_needs_an_address_refuses_a_view(s):
    column = s.upload(GRID)[:, 0]
    with pytest.raises(gpu.ArgumentError, match=r"not contiguous.*copy"), column.native():
        pass
    if s.device.real_pointers:
        with pytest.raises(gpu.ArgumentError, match=r"data.*not contiguous.*copy"):
            s.upload(Holder(data=column, other=GRID[0]))
    with pytest.raises(gpu.ArgumentError, match=r"\(6, 2\).*\(2, 6\)"):
        s.upload(GRID)[:2, :6].copy_from(s.upload(GRID)[:, :2])
    with pytest.raises(gpu.ArgumentError, match="each of the axes"):
        column.transpose(1)


@pytest.mark.parametrize(
    "index", np.s_[(slice(None), 3), 1:5:2, ::-1, (slice(1, 4), slice(6, 1, -2))]
)
def test_an_array_has_the_strides_of_its_view(s, index):
    x = s.upload(GRID)
    array = x[index].as_array()
    assert (array.shape, array.strides) == (GRID[index].shape, GRID[index].strides)
    x.fill(0)
    x[index].upload(GRID[index])
    last = array[(-1,) * array.ndim]
    assert last.get() == GRID[index][(-1,) * array.ndim]


def test_cuda_libraries_get_the_strides(cuda_s):
    import cupy
    import torch

    x = cuda_s.upload(GRID)
    tensor = torch.from_dlpack(x[1:5, ::3])
    assert tensor.stride() == (8, 3)
    tensor += 100
    assert np.array_equal(x[1:5, ::3].download(), GRID[1:5, ::3] + 100)
    assert np.array_equal(cupy.asarray(x[::-1, 1]).get(), GRID[::-1, 1])
    with pytest.raises(BufferError, match=r"negative stride.*as_array"):
        x[::-1].__dlpack__()


def test_views_join_another_librarys_capture(cuda_device):
    import torch

    with gpu.session(cuda_device) as s:
        x, graph = s.upload(GRID), torch.cuda.CUDAGraph()
        tensor = torch.from_dlpack(x)
        with torch.cuda.graph(graph):
            x[:, 1:].copy_from(x[:, :-1])
    graph.replay()
    assert np.array_equal(tensor.cpu().numpy()[:, 1:], GRID[:, :-1])
