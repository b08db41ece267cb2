// SwiGLU: y = silu(gate) * up. The data is bfloat16, and the arithmetic float.
#include <cuda_bf16.h>

using bf16 = __nv_bfloat16;

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__global__ void swiglu_forward(const bf16 *gate, const bf16 *up, bf16 *y, size_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float g = gate[i], u = up[i];
    y[i] = g * sigmoid(g) * u;
}

// It computes the sigmoid again, so the forward pass keeps nothing but its inputs.
__global__ void swiglu_backward(const bf16 *gate, const bf16 *up, const bf16 *dy,
                                bf16 *dgate, bf16 *dup, size_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float g = gate[i], u = up[i], d = dy[i], s = sigmoid(g);
    dgate[i] = d * u * s * (1 + g * (1 - s));
    dup[i] = d * g * s;
}
