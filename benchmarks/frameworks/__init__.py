"""Kernels on other libraries' arrays: the cost of a launch, and the memory of a training loop."""
