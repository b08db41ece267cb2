"""Small kernels that many tests share."""

COPY = """
__kernel void copy(__global const float *x, __global float *y) {
    size_t i = get_global_id(0);
    y[i] = x[i];
}"""

AXPY = """
__kernel void axpy(__global const float *x, __global float *y, float a, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}"""

ADD = """
__kernel void add(__global float *y, float a) { y[get_global_id(0)] += a; }"""
