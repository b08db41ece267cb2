"""Structs that point to, or are part of, what is on the device already."""

from __future__ import annotations

import ctypes

import numpy as np
import pytest
from numpy.typing import NDArray
from pyopencl.array import to_device
from pyopencl.tools import SVMAllocator

from saferes import gpu
from tests.structs.samples import Grid, floats
from tests.structs.test_own_objects import Point


@gpu.struct
class View:
    data: gpu.Buffer[np.float32] | None
    n: gpu.i32 = gpu.length_of("data")


@gpu.struct
class Instance:
    shift: Point
    view: gpu.DeviceStruct[View] | None


class Raw(ctypes.Structure):
    _fields_ = (("data", ctypes.POINTER(ctypes.c_float)), ("n", ctypes.c_int))


def raw(address, n):
    return Raw(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), n)


SOURCE = """
__kernel void twice(__global View *v) { v->data[get_global_id(0)] *= 2; }
__kernel void shift(__global Instance *all) {
    __global Instance *one = all + get_global_id(0);
    one->view->data[get_global_id(0)] += one->shift.x;
}"""
ANYWHERE = """
__kernel void swap(__global Point *p) { p += get_global_id(0); p->y = p->x; }
__kernel void first(Point p, __global float *out) { *out = p.x; }
__kernel void clear(__global Grid *g) { SR_PTR(g[get_global_id(0)].cells)[0] = 0; }
"""


@pytest.fixture
def real(s):
    if not s.device.real_pointers:
        pytest.skip("pointers out of a block need real pointers")
    return s.program(SOURCE, structs=[Instance])


def test_elements_and_slices_of_a_list_are_arguments(s):
    program = s.program(ANYWHERE, structs=[Point, Grid])
    step = 1 if s.device.real_pointers else s._state.alignment // 8  # Sub-buffers are aligned.
    points = s.upload([Point(x=i, y=-1) for i in range(3 * step + 1)])
    program["swap"](points[step], threads=1)
    program["swap"](points[step:][step : step + 2], threads=2)
    changed = [each.x for each in points.download() if each.y != -1]
    assert changed == [step, 2 * step, 2 * step + 1]
    out = s.zeros(1, np.float32)
    program["first"](points[-1], out, threads=1)
    assert out.item() == points[-1].download().x == points[1:].buffer("[-1].x").item() == 3 * step
    assert len(points[1:3]) == 2 and points[2:2].download() == []
    for index, message in [(999, "out of range"), (slice(0, 4, 2), "contiguous"), ("x", "whole")]:
        with pytest.raises(gpu.ArgumentError, match=message):
            points[index]
    part = points[0]
    with pytest.raises(gpu.ArgumentError, match="is no list"):
        part[0]
    points.release()
    assert part.released


def test_part_of_a_list_with_pointers(s):
    clear = s.program(ANYWHERE, structs=[Point, Grid])["clear"]
    grids = s.upload([Grid(cells=floats(1, 2)), Grid(cells=floats(3, 4))])
    clear(grids[0], threads=1)
    assert grids[:1].download()[0].cells.tolist() == [0, 2]
    if s.device.real_pointers:
        clear(grids[1], threads=1)
        assert grids[1].download().cells.tolist() == [0, 4]
    else:
        with pytest.raises(gpu.UnsupportedError, match="pass the whole list and an index"):
            grids[1]


def test_part_of_a_ctypes_array(s):
    class Pair(ctypes.Structure):
        _fields_ = (("a", ctypes.c_int), ("b", ctypes.c_int))

    there = s.upload([Pair(1, 2), Pair(3, 4), Pair(5, 6)])
    assert there[1].download().b == 4 and [each.a for each in there[1:].download()] == [3, 5]


def test_an_embedded_struct_has_a_view(s):
    there = s.upload([Instance(shift=Point(x=i, y=0), view=None) for i in range(3)])
    view = there.buffer("[2].shift")
    assert view.item() == (2, 0)
    view.upload(Point(x=7, y=8))
    assert there.download()[2].shift.y == 8


def test_a_field_points_to_a_struct_on_the_device(s, real):
    data = s.zeros(2, np.float32)
    views = s.upload([View(data=None), View(data=data)])
    view = views[1]
    instances = s.upload([Instance(shift=Point(x=i + 1, y=0), view=view) for i in range(2)])
    real["shift"](instances, threads=2)
    assert data.download().tolist() == [1, 2]
    assert instances.download()[1].view is view
    with pytest.raises(gpu.ArgumentError, match=r"instance\.view: .* one of Point"):
        s.upload(Instance(shift=(0, 0), view=s.upload(Point(x=0, y=0))))
    with pytest.raises(gpu.ArgumentError, match=r"instance\.view: expected a gpu\.DeviceStruct"):
        s.upload(Instance(shift=(0, 0), view=View(data=data)))
    data.release()
    with pytest.raises(gpu.ReleasedError, match=r"buffer \(float32\[2\]\)"):
        real["shift"](instances, threads=2)


def foreign_arrays(s):
    if s.backend == "opencl":
        with s.default_stream.native() as queue:
            allocator = SVMAllocator(queue.context, queue=queue)
            yield to_device(queue, floats(1, 2), allocator=allocator), lambda array: array.get()
        return
    import cupy
    import torch

    yield cupy.asarray(floats(1, 2)), lambda array: array.get()
    yield torch.tensor([1.0, 2.0], device="cuda"), lambda tensor: tensor.cpu()


@pytest.mark.parametrize("make", ["upload", "mirror"])
def test_a_buffer_field_takes_another_librarys_array(s, real, make):
    for array, read in foreign_arrays(s):
        before = s.stats().live
        with getattr(s, make)(View(data=array)) as there:
            real["twice"](there, threads=2)
            assert read(array).tolist() == [2, 4]
            got = there.download()
            assert got.data is array and got.n == 2
        assert s.stats().live == before


def test_a_ctypes_struct_keeps_a_device_address(s, real):
    data = s.upload(floats(1, 2, 3))
    for lengths in (None, {"data": "n"}):
        there = s.upload(raw(data._address + 4, 2), lengths=lengths)
        real["twice"](there, threads=2)
    assert data.download().tolist() == [1, 8, 12]
    assert ctypes.cast(there.download().data, ctypes.c_void_p).value == data._address + 4
    data.release()
    with pytest.raises(gpu.ReleasedError):
        real["twice"](there, threads=2)


def test_opencl_takes_no_pointers_by_value(opencl_s):
    kernel = opencl_s.kernel("__kernel void k(Point p) {}", structs=[Point])
    with pytest.raises(gpu.ArgumentError, match="must be passed by pointer"):
        kernel(View(data=None), threads=1)


@gpu.struct
class Params:
    scale: gpu.f32
    table: NDArray[np.float32]
    out: gpu.Buffer[np.float32]


CUDA_SOURCE = """
__constant__ Params params;
__constant__ Point origin;
__global__ void apply() { params.out[threadIdx.x] = params.scale * params.table[threadIdx.x]++; }
__global__ void twice(View v) { if (threadIdx.x < v.n) v.data[threadIdx.x] *= 2; }
__global__ void where(float *out) { *out = origin.y; }
__global__ void by_value(Params p) {}
"""


@pytest.fixture
def cuda_program(cuda_s):
    return cuda_s.program(CUDA_SOURCE, language="cuda", structs=[Params, Point, View])


def test_a_struct_of_device_pointers_goes_by_value(cuda_s, cuda_program):
    twice, data = cuda_program["twice"], cuda_s.upload(floats(1, 2))
    twice(View(data=data), threads=2)
    twice(View(data=None), threads=2)
    twice(raw(data._address, 1), threads=2)
    graph = cuda_s.graph(lambda: twice(View(data=data[1:]), threads=2))
    graph()
    assert data.download().tolist() == [4, 8]
    for array, read in foreign_arrays(cuda_s):
        twice(View(data=array), threads=2)
        twice(raw(array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr, 1), threads=2)
        assert read(array).tolist() == [4, 4]
    with pytest.raises(gpu.ArgumentError, match="pointers to host data, so upload it first"):
        cuda_program["by_value"](Params(scale=1, table=floats(1), out=data), threads=1)
    with pytest.raises(gpu.ArgumentError, match="pointers to host data, so upload it first"):
        twice(Raw((ctypes.c_float * 2)(), 2), threads=1)
    data.release()
    with pytest.raises(gpu.ReleasedError):
        twice(View(data=data), threads=2)


def test_managed_memory_is_pointed_to_and_not_copied(cuda_s):
    import cupy

    array = cupy.ndarray(2, np.float32, cupy.cuda.malloc_managed(8))
    array[:] = 3
    there = cuda_s.upload(raw(array.data.ptr, 2), lengths={"data": "n"})
    cuda_s.program(SOURCE, structs=[Instance])["twice"](there, threads=2)
    assert array.get().tolist() == [6, 6]


def test_a_struct_with_pointers_lies_in_constant_memory(cuda_s, cuda_program):
    s, symbol, apply = cuda_s, cuda_program.symbol("params"), cuda_program["apply"]
    first, second, other = s.zeros(2, np.float32), s.zeros(2, np.float32), s.stream()
    symbol.upload(Params(scale=2, table=floats(1, 2), out=first))
    graph = s.graph(lambda: apply(threads=2))
    apply(threads=2, stream=other)
    graph()
    assert first.download().tolist() == [4, 6]
    symbol.upload(Params(scale=10, table=floats(3, 4), out=second))
    first.release()
    graph(stream=other)
    assert second.download().tolist() == [30, 40] and s.stats().live["struct"] == 1
    cuda_program.symbol("origin").upload(Point(x=1, y=5))
    cuda_program["where"](second, threads=1)
    assert second.download()[0] == 5
    with pytest.raises(gpu.LayoutError, match="'params' is not laid out as View"):
        symbol.upload(View(data=second))
    second.release()
    for launch in (graph, lambda: apply(threads=2)):
        with pytest.raises(gpu.ReleasedError):
            launch()
    cuda_program.release()
    assert "struct" not in s.stats().live
