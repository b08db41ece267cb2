"""CUDA C++ as people write it, on a GPU."""

import numpy as np
import pytest

from saferes import gpu
from saferes.backends.cuda.nvrtc_unit import NvrtcUnit
from saferes.source.signature import Request
from tests.support.programs import run

FILTER = """
namespace dsp {
__constant__ float taps[4];
static __device__ int runs;
template <class T, int N> __global__ void fir(const T *x, T *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i == 0) runs++;
    if (i >= n) return;
    y[i] = 0;
    for (int k = 0; k < N; k++) y[i] += taps[k] * x[i + k];
}
}
"""
SCALE = """
__global__ void typed(float *x, float a) { x[threadIdx.x] *= a; }
extern "C" __global__ void plain(float *x, float a) { x[threadIdx.x] += a; }
"""
HEADERS = """
#include <cuda_fp16.h>
#include <cooperative_groups.h>
#include <cuda/std/complex>
#include "gain.cuh"
__global__ void k(__half *x, __half a, cuda::std::complex<float> *z) {
    int i = cooperative_groups::this_thread_block().thread_rank();
    x[i] = x[i] * a * __float2half(GAIN);
    z[i] *= z[i];
}
"""
REVERSE = """
__global__ void reverse(int *data, int n) {
    extern __shared__ int tile[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) tile[i] = data[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) data[i] = tile[n - 1 - i];
}
"""


@pytest.mark.parametrize(
    ("source", "name"),
    [(FILTER, "fir<float, 4>"), (SCALE, "plain"), (HEADERS, "k"), (REVERSE, "reverse")],
    ids=["filter", "scale", "headers", "reverse"],
)
def test_they_compile_without_a_gpu(cuda, tmp_path, source, name):
    (tmp_path / "gain.cuh").write_text("#define GAIN 3")
    assert (
        cuda(source, include_dirs=(str(tmp_path),)).signature(name).parameters[0].kind == "pointer"
    )


def test_a_static_global_is_found_in_an_instance_that_another_process_compiles(cuda, tmp_path):
    script = f"""
import os
os.environ["SAFERES_CACHE_DIR"] = {str(tmp_path)!r}
from saferes.backends.cuda.compiler import CudaBuild
from saferes.source.signature import Request
build = CudaBuild(Request({FILTER!r}, "cuda"), 90)
"""
    run(script)
    check = """
entry, symbol = build.entry("fir<float, 4>"), build.variable("runs")
assert entry.variables[symbol].encode() in entry.binary
"""
    run(script + check)


def test_templates_share_the_programs_globals(cuda_s):
    program = cuda_s.program(FILTER)
    program.symbol("dsp::taps", np.float32).upload(np.array([1, 2, 3, 4], np.float32))
    for name, dtype, taps in (("dsp::fir<float, 4>", "f4", 4), ("fir<double,2>", "f8", 2)):
        x = np.arange(20, dtype=dtype)
        y = cuda_s.zeros(10, dtype)
        program[name](cuda_s.upload(x), y, 10, threads=10)
        assert y.download().tolist() == np.correlate(x, [1, 2, 3, 4][:taps])[:10].tolist()
    assert program.symbol("dsp::runs", np.int32).download().ravel().tolist() == [2]
    with pytest.raises(gpu.ArgumentError, match="float32"):
        program["fir<float, 4>"](y, y, 1, threads=1)


def test_headers_beside_the_file_and_in_the_toolkit(cuda_s, tmp_path):
    (tmp_path / "gain.cuh").write_text("#define GAIN 3")
    (tmp_path / "k.cu").write_text(HEADERS)
    x = cuda_s.upload(np.array([1, 2], np.float16))
    z = cuda_s.upload(np.array([1j, 2], np.complex64))
    cuda_s.kernel(tmp_path / "k.cu")(x, 0.5, z, grid=1, block=2)
    assert (x.download().tolist(), z.download().tolist()) == ([1.5, 3], [-1, 4])


def test_dynamic_shared_memory_above_48_kib(cuda_s):
    values = np.arange(15_000, dtype=np.int32)
    data = cuda_s.upload(values)
    cuda_s.kernel(REVERSE)(data, len(values), grid=1, block=256, shared=values.nbytes)
    assert (data.download() == values[::-1]).all()


@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_load(cuda_s, form):
    if form == "ptx":
        binary = NvrtcUnit(Request(SCALE, "cuda"), 75).compile().ptx.encode()
    else:
        binary = cuda_s.program(SCALE).binary()
    program = cuda_s.load(binary)
    x = cuda_s.upload(np.array([1, 2], np.float32))
    program["typed"](x, 3, grid=1, block=2)
    program["plain"](x, np.float32(1), grid=1, block=2)
    assert x.download().tolist() == [4, 7]
    with pytest.raises(gpu.ArgumentError):
        program["plain"](x, 1.0, grid=1, block=2)
    with pytest.raises(gpu.ArgumentError, match="float64"):
        program["typed"](cuda_s.zeros(2, np.float64), 3, grid=1, block=2)
