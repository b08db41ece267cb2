"""CUDA, through cuda.bindings and NVRTC."""
