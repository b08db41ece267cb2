"""The launches by CuPy's `RawKernel` and by PyTorch's own compiler. Neither checks types."""

from contextlib import ExitStack

import numpy as np

from benchmarks.frameworks import arrays, kernels
from benchmarks.frameworks.operands import MANY, ZEROS, N, Tensors, X, sums
from benchmarks.harness import Loop, Unavailable
from benchmarks.hot_loops import work
from saferes import gpu

GRID, BLOCK = (1, 1, 1), (kernels.BLOCK, 1, 1)
INT_N = np.int32(N)  # CuPy would pass a Python integer as 64 bits.


class CuPy(work.Contender):
    def open(self, device: gpu.Device, stack: ExitStack) -> None:
        self.device, self.cupy = device, arrays.cupy_on(device)
        self.version, self.drain = self.cupy.__version__, self.cupy.cuda.Device().synchronize
        self.kernel = self.cupy.RawKernel(kernels.SOURCE, "accumulate")

    def tensors(self, stack: ExitStack) -> Loop:
        pair = Tensors(self.device)
        kernel, x, y = self.kernel, pair.x, pair.y

        def run(count: int) -> None:
            for _ in range(count):
                kernel(GRID, BLOCK, (x.data_ptr(), y.data_ptr(), INT_N))

        return pair.sums(run)

    def everyday(self, stack: ExitStack) -> Loop:
        """CuPy is given its side stream once, and never asks which is current in PyTorch."""
        kernel, pairs = self.kernel, Tensors(self.device, MANY)
        side = self.cupy.cuda.Stream(non_blocking=True)

        def run(count: int) -> None:
            with side:
                for x, y in pairs.in_turn(count):
                    kernel(GRID, BLOCK, (x.data_ptr(), y.data_ptr(), INT_N))

        return pairs.sums(run)

    def cupy_arrays(self, stack: ExitStack) -> Loop:
        kernel, x, y = self.kernel, self.cupy.asarray(X), self.cupy.asarray(ZEROS)

        def run(count: int) -> None:
            for _ in range(count):
                kernel(GRID, BLOCK, (x, y, INT_N))

        return sums(run, y.get)


class PyTorch(work.Contender):
    def open(self, device: gpu.Device, stack: ExitStack) -> None:
        torch = arrays.torch_on(device)
        from torch.utils.cpp_extension import CUDA_HOME

        if not hasattr(torch.cuda, "_compile_kernel"):
            raise Unavailable("this PyTorch is too old")
        if CUDA_HOME is None:
            raise Unavailable("it needs the CUDA toolkit")
        self.device, self.version = device, str(torch.__version__)
        self.drain = torch.cuda.synchronize
        self.drain()  # It loads into the current context, and makes none.
        self.kernel = torch.cuda._compile_kernel(kernels.SOURCE, "accumulate")

    def tensors(self, stack: ExitStack) -> Loop:
        pair = Tensors(self.device)
        kernel, x, y = self.kernel, pair.x, pair.y

        def run(count: int) -> None:
            for _ in range(count):
                kernel(GRID, BLOCK, [x, y, N])

        return pair.sums(run)
