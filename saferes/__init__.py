"""Scoped GPU resources over pyopencl and cuda-python. Start with `from saferes import gpu`.

PYTEST_DONT_REWRITE: the package ships a plugin, and may be imported before pytest starts.
"""

__version__ = "0.1.0"
