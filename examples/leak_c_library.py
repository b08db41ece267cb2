"""Calls a C library that leaks, with the CUDA runtime linked into it.

nvcc -shared -Xcompiler=-fPIC -o libblur.so examples/leak_c_library.cu
saferes run --native examples/leak_c_library.py [--mended]
"""

import ctypes
import sys

library = ctypes.CDLL("./libblur.so")
for frame in range(300):
    radius = frame % 2
    if radius or "--mended" not in sys.argv:
        assert library.blur(radius) == 0
