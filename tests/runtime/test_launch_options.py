"""Cooperative and cluster launches, and what kernels, streams and devices tell."""

import contextlib

import numpy as np
import pytest

from saferes import gpu
from tests.runtime.kernels import ADD
from tests.support import devices
from tests.support.devices import checked, unwatched_driver

GROUPS = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

__global__ void count(int *total, int *seen) {
    if (!threadIdx.x) atomicAdd(total, 1);
    cg::this_grid().sync();
    if (!threadIdx.x) atomicMin(seen, *total);
}
__global__ void size(int *out) { *out = cg::this_cluster().num_blocks(); }
__global__ void __cluster_dims__(2, 1, 1)
pairs(int *out) { *out = cg::this_cluster().num_blocks(); }
"""


def as_graph(s, work, how):
    work() if how == "now" else s.graph(work, capture=how == "captured")()


@pytest.mark.parametrize("how", ["now", "recorded", "captured"])
def test_a_cooperative_grid_is_resident_at_once(cuda_s, how):
    s, count = cuda_s, cuda_s.kernel(GROUPS, "count")
    most = count.max_active_blocks(256) * s.device.compute_units
    total, seen = s.zeros(1, "i4"), s.full(1, 1 << 30, "i4")
    with pytest.raises(gpu.ArgumentError, match=rf"'count'.*resident.*use grid={most}\b"):
        count(total, seen, grid=most + 1, block=256, cooperative=True)
    as_graph(s, lambda: count(total, seen, grid=most, block=256, cooperative=True), how)
    assert total.item() == seen.item() == most


@pytest.mark.parametrize("how", ["now", "recorded", "captured"])
def test_clusters(cuda_s, how):
    s, size, out = cuda_s, cuda_s.kernel(GROUPS, "size"), cuda_s.zeros(1, "i4")
    for cluster, blocks in ((4, 4), ((2, 3), 6), (None, 1), (16, 16)):
        as_graph(s, lambda c=cluster: size(out, grid=(16, 3), block=32, cluster=c), how)
        assert out.item() == blocks
    size(out, grid=4, block=32, cluster=2, cooperative=True)
    assert out.item() == 2


def test_clusters_that_cannot_be_are_refused(cuda_s):
    program, out = cuda_s.program(GROUPS), cuda_s.zeros(1, "i4")
    for name, grid, cluster, message in (
        ("size", 5, 2, "no whole number of clusters"),
        ("size", 64, 64, "use fewer"),
        ("size", 4, 0, "cluster= takes"),
        ("pairs", 3, None, "no whole number of clusters"),
        ("pairs", 4, 4, "source requires"),
    ):
        with pytest.raises(gpu.ArgumentError, match=f"'{name}'.*{message}"):
            program[name](out, grid=grid, block=32, cluster=cluster)
    assert out.item() == 0
    program["pairs"](out, grid=4, block=32)
    assert out.item() == 2


def test_occupancy_falls_with_the_size_of_a_block(cuda_s):
    count = cuda_s.kernel(GROUPS, "count")
    assert count.max_active_blocks(128) > count.max_active_blocks((32, 32)) >= 1
    assert count.max_active_blocks(128, shared=cuda_s.device.max_shared) == 1
    with pytest.raises(gpu.ArgumentError, match="too large"):
        count.max_active_blocks(4096)


def test_opencl_says_what_it_lacks(opencl_s):
    add, x = opencl_s.kernel(ADD), opencl_s.zeros(4, "f4")
    for options in ({"cooperative": True}, {"cluster": 2}):
        with pytest.raises(gpu.UnsupportedError, match="CUDA session"):
            add(x, 1.0, threads=4, **options)
    with pytest.raises(gpu.UnsupportedError, match="occupancy"):
        add.max_active_blocks(4)
    assert not x.download().any()


def test_a_priority_reaches_the_driver(cuda_s):
    with cuda_s.activate():
        least, greatest = checked(unwatched_driver().cuCtxGetStreamPriorityRange())
        for priority, expected in ((0, 0), (-1, -1), (-(10**30), greatest), (5, least)):
            with cuda_s.stream(priority=priority).native() as raw:
                assert checked(unwatched_driver().cuStreamGetPriority(raw)) == expected


def test_a_priority_is_a_whole_number(s):
    assert s.full(1, 2, "i4", stream=s.stream(priority=-1)).item() == 2
    with pytest.raises(gpu.ArgumentError, match="priority"):
        s.stream(priority="high")


def test_a_kernel_lists_its_parameters(s):
    source = "__kernel void k(__global const float *x, int n) {}"
    x, n = s.kernel(source).parameters
    assert (x.name, n) == ("x", ("n", "int"))
    assert "const float *" in x.type


def test_a_devices_limits_are_those_of_its_launches(s):
    device = s.device
    kernel = s.kernel("__kernel void k(__local char *scratch) {}")
    assert device.compute_units >= 1
    with contextlib.nullcontext() if device.has_float64 else pytest.raises(gpu.CompileError):
        s.kernel("__kernel void halve(__global double *x) { x[0] /= 2; }")
    assert kernel.max_block <= device.max_block
    with pytest.raises(gpu.ArgumentError, match="too large"):
        kernel(gpu.local(1, "i1"), grid=1, block=device.max_block + 1)
    kernel(gpu.local(device.max_shared // 2, "i1"), threads=1, block=1)
    with pytest.raises(gpu.ArgumentError, match="shared"):
        kernel(gpu.local(device.max_shared + 1, "i1"), threads=1, block=1)


def test_item_and_copy(s):
    x = s.upload([[1.5, 2.5]], "f4")
    with s.scope() as inner, s.arena().frame() as frame:
        twins = [x[0].copy(), inner.full(1, 3, "i8").copy(), frame.full((), 4, "u1")[()].copy()]
        x.fill(0)
        assert [twins[0][1].item(), twins[1].item(), twins[2].item()] == [2.5, 3, 4]
        assert type(twins[1].item()) is int
    assert [twin.released for twin in twins] == [False, True, True]
    with pytest.raises(gpu.ArgumentError, match="one element"):
        x.item()


WHERE = """
int column(void) { return get_global_id(0); }
__kernel void where(__global int *out) {
    size_t x = column() - get_global_offset(0), y = get_global_id(1) - get_global_offset(1);
    __global int *mine = out + 4 * (y * get_global_size(0) + x);
    mine[0] = column(), mine[1] = get_global_id(1), mine[2] = get_global_id(2);
    mine[3] = get_global_offset(2);
}"""


@pytest.mark.parametrize("offset", [(5, 100), (3, 2**31 - 4), 7, [np.int8(0), 2]], ids=str)
def test_an_offset_shifts_the_global_ids(s, offset):
    where, out = s.kernel(WHERE), s.zeros((3, 37, 4), np.int32)
    plain = np.stack([*np.indices((3, 37))[::-1], *np.zeros((2, 3, 37))], -1)
    shifted = plain + np.pad(np.atleast_1d(offset), (0, 4))[:4]
    graph = s.graph(lambda: where(out, threads=(37, 3), offset=offset))
    where(out, threads=(37, 3), offset=offset)
    assert np.array_equal(out.download(), shifted)
    where(out, threads=(37, 3))
    assert np.array_equal(out.download(), plain)
    graph()
    assert np.array_equal(out.download(), shifted)


def test_an_axis_that_does_not_exist_has_no_offset(s):
    out = s.full(1, 9, np.int32)
    beyond = s.kernel("__kernel void beyond(__global int *out) { *out = get_global_offset(3); }")
    beyond(out, threads=(1, 1, 1), offset=(5, 6, 7))
    assert out.item() == 0


@pytest.mark.parametrize("offset", [-1, 1.5, (1, 2), 1 << 70], ids=str)
def test_a_bad_offset_is_refused(s, offset):
    with pytest.raises(gpu.ArgumentError, match="offset="):
        s.kernel(WHERE)(None, threads=4, offset=offset)


def test_cuda_cpp_has_no_offset(cuda_s):
    with pytest.raises(gpu.ArgumentError, match="offset= is for OpenCL C"):
        cuda_s.kernel("__global__ void k() {}")(threads=4, offset=1)


def test_a_raw_launch_of_opencl_c_passes_four_words(cuda_s):
    where, out = cuda_s.kernel(WHERE), cuda_s.zeros((2, 4), np.int32)
    with where.native() as function, out.native() as address, cuda_s.activate():
        driver, words = devices.unwatched_driver(), np.array([int(address), 2, 1, 1, 1], np.uint64)
        assert devices.checked(driver.cuFuncGetParamInfo(function, 1)) == (8, 32)
        pointers = np.array([0, 8], np.uint64) + words.ctypes.data
        sizes = (1, 1, 1, 32, 1, 1, 0)
        devices.checked(driver.cuLaunchKernel(function, *sizes, 0, pointers.ctypes.data, 0))
    assert out.download().tolist() == [[0, 0, 0, 0], [1, 0, 0, 0]]
