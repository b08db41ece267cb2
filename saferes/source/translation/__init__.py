"""OpenCL C as CUDA C++: what is translated means the same, and the rest does not compile."""
