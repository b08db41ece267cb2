"""Half, bfloat16 and the 8-bit floats, as elements and as arguments."""

import ctypes
import itertools
import math
import re

import ml_dtypes
import numpy as np
import pytest
import torch

from saferes import gpu
from saferes.source.mangling import loaded_signature
from tests.runtime.binding import Binder, cuda_build
from tests.support.programs import run

TYPES = {"h": gpu.f16, "b": gpu.bf16, "e4": gpu.f8e4m3, "e5": gpu.f8e5m2}
each_type = pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
each_parameter = pytest.mark.parametrize(("name", "dtype"), TYPES.items(), ids=TYPES)
SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
__global__ void values(float *out, __half h, __nv_bfloat16 b, __nv_fp8_e4m3 e4, __nv_fp8_e5m2 e5,
                       __nv_bfloat162 b2, __nv_fp8x4_e4m3 e4x4) {
    out[0] = float(h); out[1] = float(b); out[2] = float(e4); out[3] = float(e5);
    out[4] = float(b2.y); out[5] = float4(e4x4).w;
}
__global__ void twice(__half *h, __nv_bfloat16 *b, __nv_fp8_e4m3 *e4, __nv_fp8_e5m2 *e5) {
    *h = __half(2 * float(*h)); *b = __nv_bfloat16(2 * float(*b));
    *e4 = __nv_fp8_e4m3(2 * float(*e4)); *e5 = __nv_fp8_e5m2(2 * float(*e5));
}
__global__ void vectors(__half2 *h2, __nv_bfloat162 *b2, __nv_fp8x2_e4m3 *e4x2,
                        __nv_fp8x2_e5m2 *e5x2, __nv_fp8x4_e4m3 *e4x4, __nv_fp8x4_e5m2 *e5x4) {}
"""


def binder(s, kernel):
    build = cuda_build(SOURCE)
    return Binder(s, build.signature(kernel), build)


def raw(value, dtype):
    return np.array(value, np.float32).astype(dtype).tobytes()


def ties_of(dtype):
    """Numbers at and beside the middle of each two neighbours, and what each must round to."""
    bits = np.arange(1 << (8 * np.dtype(dtype).itemsize - 1), dtype=f"u{np.dtype(dtype).itemsize}")
    with np.errstate(invalid="ignore"):
        ladder = bits.view(dtype).astype(np.float64)
    ladder = ladder[np.isfinite(ladder)]
    low, high = ladder[:-1], ladder[1:]
    middle, even = (low + high) / 2, np.where(np.arange(len(low)) % 2, high, low)
    given = np.concatenate([np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)])
    wanted = np.concatenate([low, even, high])
    return np.concatenate([given, -given]), np.concatenate([wanted, -wanted]).astype(dtype)


@each_type
def test_every_way_to_make_a_buffer(s, dtype):
    x = s.empty(3, dtype)
    x.upload([1, 2.5, -3])
    assert x.dtype == dtype and x.download().tolist() == [1, 2.5, -3]
    x[1:].fill(dtype(0.5))
    pinned = s.pinned(3, dtype)
    assert x.download(pinned).tolist() == [1, 0.5, 0.5]
    pinned.array = [4, 5, 6]
    assert s.upload(pinned).download().tolist() == [4, 5, 6]
    assert s.zeros(2, dtype).download().tolist() == [0, 0]
    assert s.full((1, 2), (6, 7), dtype).download().tolist() == [[6, 7]]
    assert s.upload(raw([2, 3], dtype)).view(dtype).download().tolist() == [2, 3]
    assert s.upload(raw([2, 3], dtype), dtype).download().tolist() == [2, 3]
    value = s.param(dtype, 1.5).value
    assert type(value) is dtype and value == 1.5


def test_upload_converts_between_all_numbers(s):
    kinds = [*TYPES.values(), np.float32, np.float64, np.int8, np.uint64]
    for source, target in itertools.product(kinds, kinds):
        data = np.array([[0, 1], [6, 96]], np.float32).astype(source).T
        result = s.upload(data, target).download()
        assert result.dtype == target and result.tolist() == [[0, 6], [1, 96]]
    with pytest.raises(gpu.ArgumentError, match=r"1\.5 does not fit int32"):
        s.upload(np.array([1.5], gpu.bf16), np.int32)
    with pytest.raises(gpu.ArgumentError, match=r"512\S* does not fit float8_e4m3fn"):
        s.upload(np.array([512], gpu.bf16), gpu.f8e4m3)
    with pytest.raises(gpu.ArgumentError, match="copies do not convert"):
        s.empty(1, gpu.bf16).upload(np.ones(1, gpu.f16))


@each_parameter
def test_numbers_are_rounded_once_to_the_nearest(s, name, dtype):
    given, wanted = ties_of(dtype)
    assert s.upload(given, dtype).download().tobytes() == wanted.tobytes()
    values, step = binder(s, "values"), len(given) // 100 | 1
    for number, nearest in zip(given[::step].tolist(), wanted[::step], strict=True):
        assert values.bytes_for(name, number) == nearest.tobytes()
        assert s.param(dtype, number).value.tobytes() == nearest.tobytes()


@each_parameter
def test_overflow_is_refused(s, name, dtype):
    largest, values = float(ml_dtypes.finfo(dtype).max), binder(s, "values")
    ways = [
        lambda x: values.bytes_for(name, x),
        lambda x: s.full(1, x, dtype).download().tobytes(),
        lambda x: s.upload([x], dtype).download().tobytes(),
        lambda x: s.upload(np.array([x]), dtype).download().tobytes(),
    ]
    for way in ways:
        assert way(largest * 1.0001) == raw(largest, dtype)
        assert way(-0.0) == raw(-0.0, dtype)
        assert math.isnan(np.frombuffer(way(math.nan), dtype)[0])
        if dtype is not gpu.f8e4m3:
            assert way(-math.inf) == raw(-math.inf, dtype)
        for number in (largest * 1.1, -1e300, *[math.inf] * (dtype is gpu.f8e4m3)):
            with pytest.raises(gpu.ArgumentError, match="does not fit"):
                way(number)


@each_parameter
def test_scalar_arguments(s, name, dtype):
    values = binder(s, "values")
    for three in (3, 3.0, np.float32(3), np.int64(3), dtype(3), np.array(3, dtype)):
        assert values.bytes_for(name, three) == raw(3, dtype)
    for bad, message in (("3", "takes a number"), (None, "takes a number"), (10**400, "not fit")):
        with pytest.raises(gpu.ArgumentError, match=message):
            values.bytes_for(name, bad)
    with pytest.raises(gpu.ArgumentError, match="would round"):
        values.bytes_for(name, 2 ** (ml_dtypes.finfo(dtype).nmant + 1) + 1)


def test_vector_arguments(s):
    values = binder(s, "values")
    for pair in ((1, 0.5), [gpu.bf16(1), gpu.bf16(0.5)], np.array([1, 0.5], gpu.bf16)):
        assert values.bytes_for("b2", pair) == raw([1, 0.5], gpu.bf16)
    assert values.bytes_for("e4x4", (1, 2, 3, 4)) == raw([1, 2, 3, 4], gpu.f8e4m3)
    for bad, message in (((1, 2), "takes 4 numbers"), ((1, 2, 3, 500), "does not fit")):
        with pytest.raises(gpu.ArgumentError, match=message):
            values.bytes_for("e4x4", bad)


def test_a_short_float_serves_a_wider_parameter(s):
    add = s.kernel("__kernel void add(__global float *y, float a) { *y += a; }")
    y = s.zeros(1, np.float32)
    for dtype in TYPES.values():
        add(y, s.param(dtype, 1.5), threads=1)
    assert y.download().tolist() == [6]


@pytest.mark.parametrize(("name", "other"), [("b", "h"), ("h", "b"), ("e4", "e5"), ("e5", "e4")])
def test_one_float_is_not_read_as_another_and_the_advice_works(s, name, other):
    values, twice, scalar = binder(s, "values"), binder(s, "twice"), TYPES[other](3)
    with pytest.raises(gpu.ArgumentError, match=rf"'values'.* {name}\).*float\(x\)"):
        values.bytes_for(name, scalar)
    assert values.bytes_for(name, float(scalar)) == raw(3, TYPES[name])
    data = np.array([3], TYPES[other])
    with pytest.raises(gpu.ArgumentError, match=rf"'twice'.*\*{name}\)") as caught:
        twice.last_axis(name, s.upload(data))
    cures = re.findall(r"\w+\.\w+\(.*?\)", str(caught.value).partition("as in")[2])
    tensor = torch.tensor([3.0]).to(getattr(torch, data.dtype.name))
    known = {**globals(), "s": s, "data": data, "array": data, "tensor": tensor}
    assert len(cures) == 3
    for cure in cures:
        cured = eval(cure, known)
        buffer = cured if isinstance(cured, gpu.Buffer) else s.upload(cured)
        assert twice.last_axis(name, buffer) == 0 and buffer.download().tolist() == [3]


def test_pointers_to_vectors(s):
    vectors = binder(s, "vectors")
    for name in ("h2", "b2", "e4x2", "e5x2", "e4x4", "e5x4"):
        own = TYPES[name[:-1].removesuffix("x")]
        assert vectors.last_axis(name, s.empty(4, own)) == int(name[-1])
        for other in {*TYPES.values(), np.float32} - {own}:
            with pytest.raises(gpu.ArgumentError, match=f"takes {np.dtype(own)} elements"):
                vectors.last_axis(name, s.empty(4, other))
    assert vectors.last_axis("b2", s.empty(1, [("x", gpu.bf16), ("y", gpu.bf16)])) == 0
    with pytest.raises(gpu.ArgumentError, match="takes bfloat16"):
        vectors.last_axis("b2", s.empty(1, "f2,f2"))


def test_integers_of_the_same_size_are_bits(s):
    values, twice, vectors = (binder(s, name) for name in ("values", "twice", "vectors"))
    assert values.bytes_for("b", np.uint16(0x4040)) == raw(3, gpu.bf16)
    assert values.bytes_for("e5", np.uint8(0x42)) == raw(3, gpu.f8e5m2)
    assert values.bytes_for("b2", np.uint32(0x4040_3F80)) == raw([1, 3], gpu.bf16)
    for name, bits in (("b", "u2"), ("b", "i2"), ("b", "V2"), ("e4", "u1"), ("e5", "u1")):
        assert twice.last_axis(name, s.empty(1, bits)) == 0
    assert vectors.last_axis("e4x4", s.empty(1, "u4")) == 0
    with pytest.raises(gpu.ArgumentError, match="takes bfloat16"):
        twice.last_axis("b", s.empty(1, "u4"))


def test_the_advice_for_a_kernel_that_takes_bits(s):
    negate = s.kernel("__kernel void negate(__global ushort *x) { *x ^= 0x8000; }")
    x = s.full(1, 1.5, gpu.bf16)
    with pytest.raises(gpu.ArgumentError, match=r"view\(np.uint16\)"):
        negate(x, threads=1)
    negate(x.view(np.uint16), threads=1)
    assert x.download().tolist() == [-1.5]


def test_the_symbols_of_a_loaded_binary_name_them_too(s):
    loaded = Binder(s, loaded_signature("_Z1kP13__nv_bfloat16S_", [8, 2]))
    assert loaded.bytes_for(1, 3) == raw(3, gpu.bf16)
    assert loaded.last_axis(0, s.empty(2, gpu.bf16)) == loaded.last_axis(0, s.empty(2, "u1")) == 0
    with pytest.raises(gpu.ArgumentError, match="takes bfloat16"):
        loaded.last_axis(0, s.empty(2, gpu.f16))


@pytest.mark.parametrize("is_installed", [True, False])
def test_only_their_use_needs_ml_dtypes(device, is_installed):
    program = f"""
        import sys
        if not {is_installed}:
            sys.modules["ml_dtypes"] = None
        import numpy as np, pytest
        from saferes import gpu
        from saferes.gpu import *
        from tests.runtime.binding import Binder, cuda_build

        with gpu.session() as s:
            assert s.full(1, 3, gpu.f16).download()[0] == 3
            twice, values = (
                Binder(s, cuda_build({SOURCE!r}).signature(name)) for name in ("twice", "values")
            )
            assert twice.last_axis("b", s.empty(1, "u2")) == 0
            assert values.bytes_for("b", np.uint16(0x4040)) == b"@@"
            with pytest.raises(gpu.ArgumentError, match="takes bfloat16"):
                twice.last_axis("b", s.empty(1, "f2"))
            assert not hasattr(gpu, "bf17")
            assert not sys.modules.get("ml_dtypes") and "torch" not in sys.modules
            if not {is_installed}:
                with pytest.raises(gpu.UnsupportedError, match="pip install ml-dtypes"):
                    gpu.bf16
                with pytest.raises(gpu.ArgumentError, match="pip install ml-dtypes"):
                    values.bytes_for("b", 3.0)
    """
    run(program, device=device)


def test_cuda_kernels_read_them(cuda_s):
    program, out = cuda_s.program(SOURCE), cuda_s.zeros(6, np.float32)
    program["values"](out, 1.5, 0.1, 300.0, gpu.f8e5m2(-6), (1, 2), (1, 2, 3, 4), threads=1)
    assert out.download().tolist() == [1.5, 0.10009765625, 288, -6, 2, 4]
    h, b, e4, e5 = buffers = [cuda_s.full(1, 6, dtype) for dtype in TYPES.values()]
    program["twice"](h, b, e4, e5, threads=1)
    program["twice"](h, b.view(np.uint16), e4.view(np.uint8), e5.view(np.uint8), threads=1)
    with pytest.raises(gpu.ArgumentError, match=r"argument 2 .*takes bfloat16"):
        program["twice"](h, h, e4, e5, threads=1)
    assert [buffer.download().tolist() for buffer in buffers] == [[24]] * 4


def test_a_cuda_graph_follows_a_bfloat16_param(cuda_s):
    values, out = cuda_s.program(SOURCE)["values"], cuda_s.zeros(6, np.float32)
    b = cuda_s.param(gpu.bf16, 1)
    graph = cuda_s.graph(lambda: values(out, 0, b, 0, 0, (0, 0), (0, 0, 0, 0), threads=1))
    b.value = 2.5
    graph()
    assert out.download()[1] == 2.5


def test_booleans_are_numbers_and_ctypes_integers_are_bits(s):
    values = binder(s, "values")
    for true in (True, np.True_, np.array(True)):
        assert values.bytes_for("e4", true) == raw(1, gpu.f8e4m3)
    assert values.bytes_for("b", ctypes.c_uint16(0x4040)) == raw(3, gpu.bf16)
    assert values.bytes_for("e5", ctypes.c_int8(0x42)) == raw(3, gpu.f8e5m2)
    assert values.bytes_for("b2", ctypes.c_uint32(0x4040_3F80)) == raw([1, 3], gpu.bf16)


def test_integer_lanes_of_the_same_size_are_bits(s):
    values, bits = binder(s, "values"), np.array([0x3F80, 0x4040], np.uint16)
    same = [bits, tuple(bits), bits.astype(">i2"), (ctypes.c_uint16 * 2)(*bits.tolist())]
    same += [(1, ctypes.c_uint16(0x4040)), torch.tensor(bits.view("i2")), np.array([1, 3], "i4")]
    for pair in same:
        assert values.bytes_for("b2", pair) == raw([1, 3], gpu.bf16)
    assert values.bytes_for("e4x4", np.arange(4, dtype="u1")) == bytes(range(4))
    with pytest.raises(gpu.ArgumentError, match="takes 2 numbers"):
        values.bytes_for("b2", np.ones((2, 2), np.uint16))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz])
def test_pytorchs_other_floats_refuse_overflow(s, dtype):
    assert s.upload([1.5], dtype).download().tolist() == [1.5]
    assert s.full(1, 1.5, dtype).download().tolist() == [1.5]
    for data in ([1e6], np.array([1e6], np.float32)):
        with pytest.raises(gpu.ArgumentError, match="does not fit"):
            s.upload(data, dtype)
    with pytest.raises(gpu.ArgumentError, match="does not fit"):
        s.full(1, 1e6, dtype)


def test_the_toolkits_other_floats_take_their_own_or_bits(s):
    build = cuda_build(SOURCE + "__global__ void k(__nv_fp8_e8m0 *p, __nv_fp8_e8m0 v) {}")
    scales = Binder(s, build.signature("k"), build)
    for dtype in (np.uint8, ml_dtypes.float8_e8m0fnu):
        assert scales.last_axis("p", s.empty(1, dtype)) == 0
        assert scales.bytes_for("v", dtype(2)) == dtype(2).tobytes()
    with pytest.raises(gpu.ArgumentError, match="takes float8_e8m0fnu"):
        scales.last_axis("p", s.empty(1, gpu.f8e4m3))
    with pytest.raises(gpu.ArgumentError, match="takes float8_e8m0fnu"):
        scales.bytes_for("v", gpu.f8e4m3(2))
