"""One protocol, and the OpenCL and CUDA drivers behind it."""
