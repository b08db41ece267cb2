"""The CUDA source that saferes, CuPy and PyTorch each compile."""

from benchmarks.hot_loops.kernels import THREADS

SLOPE = 0.25
BLOCK = THREADS

SOURCE = f"""
// Its sum proves afterwards that each timed launch ran, on the right memory.
extern "C" __global__ void accumulate(const float *x, float *y, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += x[i];
}}

extern "C" __global__ void leaky_forward(const float *x, float *y, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] > 0 ? x[i] : {SLOPE}f * x[i];
}}

extern "C" __global__ void leaky_backward(const float *x, const float *dy, float *dx, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) dx[i] = x[i] > 0 ? dy[i] : {SLOPE}f * dy[i];
}}
"""
