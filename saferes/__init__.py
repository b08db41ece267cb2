"""Scoped GPU resources over pyopencl and cuda-python. Start with `from saferes import gpu`."""

__version__ = "0.1.0"
