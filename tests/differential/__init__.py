"""OpenCL C gives the same types and values on CUDA as on OpenCL."""
