import numpy as np
import pytest

from saferes import gpu
from tests.runtime.kernels import ADD, AXPY

TYPEDEFS = """
#define REAL float
typedef REAL real;
__kernel void scale(__global real *x, real a, int n) { x[get_global_id(0)] *= a + n; }"""

SCALARS = """
__kernel void scalars(__global double *out, char a, ushort b, long c, ulong d, float e, double f) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = f;
}"""

IDS = """
__kernel void ids(__global int *out) {
    size_t x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    out[(z * get_global_size(1) + y) * get_global_size(0) + x] += 1 + x + 1000 * y + 100000 * z;
}"""

REDUCE = """
__kernel void reduce(__global const int *x, __global int *sums, __local int *part) {
    int me = get_local_id(0);
    part[me] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (me == 0) {
        int total = 0;
        for (int i = 0; i < get_local_size(0); i++) total += part[i];
        sums[get_group_id(0)] = total;
    }
}"""


@pytest.mark.parametrize("warm", [0, 3], ids=["first launch", "later launch"])
def test_bad_launches_are_named_and_run_nothing(s, warm):
    scale, x = s.kernel(TYPEDEFS), s.full(4, 1, "f4")
    for _ in range(warm):
        scale(x, 1.0, 0, threads=4)
    gone = s.zeros(4, "f4")
    gone.release()
    with gpu.session(s.device) as other:
        arguments = [
            ((s.zeros(4, "f8"), 2.0, 0), r"argument 1 .*real.*float64.*float32"),
            ((1, 2.0, 0), "takes a Buffer"),
            ((np.zeros(4, "f4"), 2.0, 0), "upload it"),
            ((x, x, 0), "takes a number"),
            ((x, "2", 0), "takes a number"),
            ((x, 1j, 0), "takes a number"),
            ((x, 1e300, 0), "does not fit"),
            ((x, 2**24 + 1, 0), "round"),
            ((x, 2.0, 2**40), "2147483647"),
            ((x, 2.0, 1.5), "whole number"),
            ((x, 2.0, float("nan")), "does not fit"),
            ((x, 2.0), "takes 3 arguments"),
            ((x, 2.0, 0, 0), "given 4"),
            ((other.zeros(4, "f4"), 2.0, 0), "another session"),
            ((s.pinned(4, "f4"), 2.0, 0), "takes a Buffer"),
        ]
        for given, message in arguments:
            with pytest.raises(gpu.ArgumentError, match=message):
                scale(*given, threads=4)
    sizes = [
        ({}, "either threads="),
        ({"threads": 4, "grid": 1}, "either threads="),
        ({"grid": 1}, "needs block="),
        ({"threads": -1}, "whole numbers"),
        ({"threads": 4.0}, "whole numbers"),
        ({"threads": (1, 1, 1, 1)}, "one to three"),
        ({"threads": 4, "block": 3}, "does not divide"),
        ({"threads": 4, "block": 0}, "at least 1"),
        ({"grid": 1, "block": s.device.max_block + 1}, "too large"),
        ({"threads": 2**62}, "more than any device"),
        ({"threads": 4, "shared": 16}, "gpu.local"),
    ]
    for options, message in sizes:
        with pytest.raises(gpu.ArgumentError, match=message):
            scale(x, 2.0, 0, **options)
    with pytest.raises(gpu.ReleasedError):
        scale(gone, 2.0, 0, threads=4)
    scale(x, 2, np.int64(1), threads=4)
    assert x.download().tolist() == [3] * 4


def test_numbers_become_the_declared_type(s):
    scalars, out = s.kernel(SCALARS), s.zeros(6, "f8")
    for given in (
        (-128, 65535, -(2**53), 2**63, 0.5, 0.1),
        (np.int64(3), True, 4.0, np.uint8(5), 6, np.float32(0.25)),
        (1, 2, 3, 4, np.float64(0.0), np.array(7.0)),
        (1, 2, 3, 4, -0.0, float("inf")),
    ):
        for _ in range(2):
            scalars(out, *given, threads=1)
            assert out.download().tobytes() == np.array([float(v) for v in given]).tobytes()


def test_vectors_by_value_and_by_pointer(s):
    shift = s.kernel("""
    __kernel void shift(__global float4 *p, float2 by, __global const int *maybe) {
        p[get_global_id(0)].x += by.x;
        p[get_global_id(0)].w += maybe ? 100 : by.y;
    }""")
    points = s.zeros((3, 4), "f4")
    shift(points, (1, 2), None, threads=3)
    assert points.download().tolist() == [[1, 0, 0, 2]] * 3
    for maybe in (s.zeros(1, "i4"), s.empty(0, "i4"), s.zeros(1, "i4"), None):
        shift(points, (0, 1), maybe, threads=1)
    assert points.download()[0].tolist() == [1, 0, 0, 204]
    with pytest.raises(gpu.ArgumentError, match="last axis"):
        shift(s.zeros((4, 3), "f4"), (1, 2), None, threads=3)
    with pytest.raises(gpu.ArgumentError, match="multiple of 16"):
        shift(points.reshape(-1)[1:9].reshape(2, 4), (1, 2), None, threads=2)
    with pytest.raises(gpu.ArgumentError, match="2 numbers"):
        shift(points, (1, 2, 3), None, threads=3)


@pytest.mark.parametrize("threads", [(1,), (257,), (33, 5), (3, 70), (7, 5, 3)])
def test_opencl_c_sees_exactly_its_threads(s, threads):
    z, y, x = np.indices((*threads, 1, 1)[2::-1])
    expected = np.append(1 + x + 1000 * y + 100000 * z, [0] * 300)
    out = s.zeros(len(expected), "i4")
    s.kernel(IDS)(out, threads=threads)
    assert np.array_equal(out.download(), expected)


def test_sizes_may_change_between_launches_and_in_place(s):
    add, y, threads = s.kernel(ADD), s.zeros(4, "f4"), [1]
    for n in (1, 2, 2, 0, 4):
        threads[0] = n
        add(y, 1.0, threads=threads)
        add(y, 10.0, threads=n)
    add(y, 100.0, grid=1, block=np.array([2]))
    assert y.download().tolist() == [144, 133, 11, 11]


def test_local_memory_needs_a_block_and_room(s):
    reduce, x, sums = s.kernel(REDUCE), s.upload(np.arange(64, dtype="i4")), s.zeros(4, "i4")
    reduce(x, sums, gpu.local(16, np.int32), threads=64, block=16)
    assert sums.download().tolist() == np.arange(64).reshape(4, 16).sum(1).tolist()
    for room, block, message in (
        (gpu.local(16, np.int32), None, "needs block="),
        (gpu.local(16, np.float64), 16, "int32"),
        (gpu.local(1 << 28, np.int32), 16, "bytes of shared"),
        (x, 16, "gpu.local"),
    ):
        with pytest.raises(gpu.ArgumentError, match=message):
            reduce(x, sums, room, threads=64, block=block)


def test_many_launches_without_a_wait_all_run(s):
    axpy, x, y = s.kernel(AXPY), s.full(2, 1, "f4"), s.zeros(2, "f4")
    for _ in range(5000):
        axpy(x, y, 1.0, 2, threads=2)
    assert y.download().tolist() == [5000] * 2
    assert s.stats().created["event"] == 0


def test_a_program_gives_each_kernel_once(s):
    program, y = s.program(ADD + AXPY), s.zeros(1, "f4")
    assert sorted(program) == ["add", "axpy"]
    for _ in range(3):
        program["add"](y, 1.0, threads=1)
    with program["add"] as add:
        assert add is program["add"]
    with pytest.raises(gpu.ReleasedError):
        add(y, 1.0, threads=1)
    program["add"](y, 1.0, threads=1)
    assert y.download().tolist() == [4]
    with pytest.raises(gpu.ArgumentError, match="axpy"):
        program["nope"]
    with pytest.raises(gpu.ArgumentError, match="name the kernel"):
        s.kernel(ADD + AXPY)


def test_a_kernel_takes_its_own_program_along(s):
    with s.kernel(ADD):
        assert s.stats().live == {"program": 1, "kernel": 1}
    assert not s.stats().live


def test_a_binary_loads_again(s):
    cuda = "__global__ void add(float *y, float a) { y[threadIdx.x] += a; }"
    y = s.zeros(2, "f4")
    s.load(s.program(ADD, cuda=cuda).binary())["add"](y, np.float32(3), threads=2)
    assert y.download().tolist() == [3, 3]
    with pytest.raises(gpu.CompileError):
        s.load(b"not a binary")


@gpu.struct
class Span:
    scale: gpu.f32
    values: gpu.Buffer[np.float32]


@gpu.struct
class Pair:
    first: gpu.i8
    second: gpu.f64


def test_a_struct_by_value_is_as_the_device_has_it(s):
    source = "__kernel void get(Pair p, __global double *out) { *out = p.first + p.second; }"
    get, out = s.kernel(source, structs=[Pair]), s.zeros(1, "f8")
    get(Pair(first=1, second=0.5), out, threads=1)
    assert out.download().tolist() == [1.5]
    pair = s.upload(Pair(first=2, second=0.5))
    pair.buffer("first").fill(7)
    get(pair, out, threads=1)
    assert out.download().tolist() == [7.5]


def test_a_struct_checks_the_buffers_that_it_points_to(s):
    values = s.full(4, 2, "f4")
    if not s.device.real_pointers:
        with pytest.raises(gpu.UnsupportedError):
            s.upload(Span(scale=3, values=values))
        return
    source = "__kernel void go(__global Span *p) { p->values[get_global_id(0)] *= p->scale; }"
    go, span = s.kernel(source, structs=[Span]), s.upload(Span(scale=3, values=values))
    go(span, threads=4)
    go(span, threads=4)
    assert values.download().tolist() == [18] * 4
    values.release()
    with pytest.raises(gpu.ReleasedError):
        go(span, threads=4)


def test_changing_sizes_use_few_blocks_on_a_cpu():
    from saferes.backends.opencl.blocks import CpuBlocks

    blocks = CpuBlocks()
    chosen = {n: blocks.choose((n, 3)) for n in range(1, 1000)}
    assert set(chosen.values()) == {None, (1, 1), (8, 1), (64, 1)}
    assert all(n % block[0] == 0 for n, block in chosen.items() if block)
