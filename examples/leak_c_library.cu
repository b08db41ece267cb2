// A library that forgets its scratch memory on one path. See leak_c_library.py.
#include <cuda_runtime.h>

extern "C" int blur(int radius) {
    void *scratch;
    if (cudaError_t status = cudaMalloc(&scratch, 1 << 20)) return status;
    if (radius == 0) return 0;  // Nothing to do, and nothing freed.
    cudaMemset(scratch, 0, 1 << 20);
    return cudaFree(scratch);
}
