"""Half, bfloat16 and the 8-bit floats as fields."""

import numpy as np
import pytest
import torch
from numpy.typing import NDArray

from saferes import gpu, structs
from saferes.backends.cuda.compiler import CudaBuild
from saferes.source.signature import Request
from tests.structs.support import CUDA, HostBlock


@gpu.struct
class Scales:
    e4: gpu.f8e4m3 = 1
    h: gpu.f16 = 2
    e5: gpu.f8e5m2 = 3
    b: gpu.bf16 = 4
    pair: list[gpu.bf16] = gpu.inline(2)


@gpu.struct
class Layer:
    scales: Scales
    n: gpu.i32 = gpu.length_of("weights")
    weights: NDArray[gpu.bf16]
    halves: list[gpu.f16]
    rows: list[NDArray[gpu.f8e5m2]]


IN_CUDA = """
__global__ void read(float *out, Layer *layer, Scales s) {
    out[0] = float(s.e4); out[1] = float(s.h); out[2] = float(s.e5); out[3] = float(s.b);
    out[4] = float(layer->weights[1]) + float(layer->halves[0]) + float(layer->rows[1][0]);
    layer->scales.b = s.pair[1];
}"""
IN_OPENCL = """
__kernel void read(__global float *out, __global Layer *layer, Scales s) {
    out[0] = as_float((uint)s.b.bits << 16);
    out[1] = as_float((uint)SR_PTR(layer->weights)[1].bits << 16);
    layer->scales.h = s.h;
    layer->scales.e5.bits = s.e5.bits ^ 0x80;
}"""


def layer(**changes):
    fields = {"scales": Scales(), "weights": [1, 0.1], "halves": [8], "rows": [[1, 2], [16]]}
    return Layer(**fields | changes)


def test_they_come_back_rounded(target):
    scales = Scales(e4=300, h=gpu.bf16(0.5), e5=np.float32(-7.1), b=0.1, pair=[1, gpu.bf16(2)])
    block = HostBlock(layer(scales=scales), target)
    back = block.download()
    numbers = [back.scales.e4, back.scales.h, back.scales.e5, back.scales.b, *back.scales.pair]
    assert numbers == [288, 0.5, -7, 0.10009765625, 1, 2] and {*map(type, numbers)} == {float}
    assert back.weights.dtype == gpu.bf16 and back.weights.tolist() == [1, 0.10009765625]
    assert back.halves == [8] and [row.tolist() for row in back.rows] == [[1, 2], [16]]
    assert block.view("scales.e4").dtype == gpu.f8e4m3
    by_value = structs.value_packer(Scales, target)(scales)
    record = np.frombuffer(by_value, gpu.dtype(Scales, backend=target.dialect))[0]
    assert [float(record[name]) for name in ("e4", "h", "e5", "b")] == numbers[:4]


def test_many_rows(target):
    rows = [np.full(2, i % 8, gpu.f8e5m2) for i in range(100)]
    back = HostBlock(layer(rows=rows), target).download()
    assert [row.tolist() for row in back.rows] == [row.tolist() for row in rows]
    with pytest.raises(gpu.ArgumentError, match=r"rows\[100\].*astype\(gpu.f8e5m2\)"):
        HostBlock(layer(rows=[*rows, np.ones(2, gpu.f8e4m3)]), target)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scales": Scales(e4=500)}, "scales.e4: 500 does not fit float8_e4m3fn"),
        ({"scales": Scales(e4=np.inf)}, "scales.e4: inf does not fit"),
        ({"scales": Scales(h=1e5)}, "scales.h: 100000.0 does not fit float16"),
        ({"scales": Scales(b="1")}, "scales.b: expected a real number"),
        ({"scales": Scales(pair=[1, 1e39])}, "scales.pair: .* does not fit bfloat16"),
        ({"halves": [1e5]}, "halves: .* does not fit float16"),
        ({"weights": np.ones(2, gpu.f16)}, r"weights: .*got one of float16.*astype\(gpu.bf16\)"),
        ({"weights": torch.empty(2, device="meta")}, "weights: .*on a device"),
    ],
)
def test_bad_values_are_named(changes, message):
    with pytest.raises(gpu.ArgumentError, match=message):
        HostBlock(layer(**changes))


def test_pytorch_dtypes_and_tensors():
    @gpu.struct
    class Typed:
        scale: torch.bfloat16
        n: torch.int32 = gpu.length_of("data")
        data: NDArray[torch.bfloat16]

    given = Typed(scale=0.1, data=torch.ones(2, 3, dtype=torch.bfloat16, requires_grad=True))
    back = HostBlock(given).download()
    assert (given.n, back.scale, back.data.tolist()) == (6, 0.10009765625, [[1] * 3] * 2)


def test_cuda_declarations_have_its_types():
    build = CudaBuild(
        Request(IN_CUDA, "cuda", declarations=structs.declarations([Layer], CUDA)), 90
    )
    for parameter, cls in zip(build.signature("read").parameters[1:], (Layer, Scales), strict=True):
        build.require_layout("read", parameter, structs.layout_of(cls, CUDA))
    assert "__nv_bfloat16 *weights;" in gpu.declare(Layer, backend="cuda")


def test_opencl_c_with_them_is_translated_for_cuda():
    declarations = structs.declarations([Layer], CUDA)
    build = CudaBuild(Request(IN_OPENCL, "opencl", declarations=declarations), 90)
    for parameter, cls in zip(build.signature("read").parameters[1:], (Layer, Scales), strict=True):
        build.require_layout("read", parameter, structs.layout_of(cls, CUDA))


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ("__nv_bfloat16 x", [gpu.bf16, gpu.u16], [gpu.f16]),
        ("__half x", [gpu.f16], [gpu.bf16]),
        ("__nv_fp8_e4m3 x", [gpu.f8e4m3, gpu.u8], [gpu.f8e5m2]),
        ("__nv_fp8_e5m2 x", [gpu.f8e5m2, gpu.u8], [gpu.f8e4m3]),
        ("unsigned char x", [gpu.f8e4m3, gpu.f8e5m2], []),
        ("__nv_bfloat162 x", [(gpu.bf16, 2), gpu.u32], [(gpu.f16, 2), gpu.f32]),
        ("__nv_bfloat16 x[2]", [(gpu.bf16, 2), (gpu.u16, 2)], [(gpu.f16, 2)]),
        ("__nv_bfloat16 *x", [list[gpu.bf16], list[gpu.u16]], [list[gpu.f16], list[gpu.f32]]),
    ],
)
def test_a_struct_of_the_source_takes_no_other_float(field, good, bad):
    source = f"#include <cuda_fp8.h>\nstruct S {{ {field}; }}; __global__ void k(S s) {{}}"
    build = CudaBuild(Request(source, "cuda"), 90)

    def check(hint):
        if isinstance(hint, tuple):
            layout = structs.struct_of_dtype(np.dtype([("x", *hint)]))
        else:
            cls = gpu.struct(type("S", (), {"__annotations__": {"x": hint}}))
            layout = structs.layout_of(cls, CUDA)
        build.require_layout("k", build.signature("k").parameters[0], layout)

    for hint in good:
        check(hint)
    for hint in bad:
        with pytest.raises(gpu.LayoutError, match=r"\.x\S* is .*but the source's"):
            check(hint)


def test_opencl_c_reads_their_bits(s):
    out, on_device = s.zeros(2, np.float32), s.upload(layer())
    s.kernel(IN_OPENCL, structs=[Layer])(out, on_device, Scales(h=9), threads=1)
    assert out.download().tolist() == [4, 0.10009765625]
    scales = on_device.download().scales
    assert (scales.h, scales.e5) == (9, -3)


def test_opencl_loads_halves_and_takes_no_bits_for_a_number(opencl_s):
    source = "__kernel void k(__global float *out, __global Layer *layer) { *out = %s; }"
    out = opencl_s.zeros(1, np.float32)
    load = opencl_s.kernel(source % "vload_half(0, SR_PTR(layer->halves))", structs=[Layer])
    load(out, opencl_s.upload(layer()), threads=1)
    assert out.download().tolist() == [8]
    with pytest.raises(gpu.CompileError, match="sr_bf16"):
        opencl_s.kernel(source % "layer->scales.b", structs=[Layer])


def test_cuda_reads_and_writes_them(cuda_s):
    out, on_device = cuda_s.zeros(5, np.float32), cuda_s.upload(layer(weights=[1, 0.5]))
    cuda_s.kernel(IN_CUDA, structs=[Layer])(out, on_device, Scales(pair=[5, 6]), threads=1)
    assert out.download().tolist() == [1, 2, 3, 4, 24.5]
    assert on_device.download().scales.b == 6


def holding(hint):
    return gpu.struct(type("S", (), {"__annotations__": {"x": hint}}))


def test_a_wrong_tensor_gets_advice_that_works():
    tensor = torch.tensor([1.5, 2])
    with pytest.raises(gpu.ArgumentError, match=r"with \.to\(torch\.bfloat16\)"):
        HostBlock(layer(weights=tensor))
    assert HostBlock(layer(weights=tensor.to(torch.bfloat16))).download().weights[0] == 1.5


def test_a_list_of_tensors():
    rows = [torch.tensor([1.5, 500], dtype=torch.bfloat16)] * 2
    given = layer(weights=rows)
    assert (given.n, HostBlock(given).download().weights.tolist()) == (4, [[1.5, 500]] * 2)
    with pytest.raises(gpu.ArgumentError, match="does not fit float8_e4m3fn"):
        HostBlock(holding(list[gpu.f8e4m3])(x=rows))


def test_a_float_without_a_c_name_is_no_field():
    with pytest.raises(gpu.LayoutError):
        gpu.declare(holding(torch.float8_e4m3fnuz), backend="cuda")
