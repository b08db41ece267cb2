"""The launch in Triton."""

from contextlib import ExitStack

import triton
import triton.language as tl

from benchmarks.frameworks import arrays
from benchmarks.frameworks.kernels import BLOCK
from benchmarks.frameworks.operands import N, Tensors
from benchmarks.harness import Loop
from benchmarks.hot_loops import work
from saferes import gpu


@triton.jit
def accumulate(x, y, n, block: tl.constexpr):  # Triton reads annotations as its own types.
    i = tl.program_id(0) * block + tl.arange(0, block)
    inside = i < n
    tl.store(y + i, tl.load(y + i, mask=inside) + tl.load(x + i, mask=inside), mask=inside)


class Triton(work.Contender):
    def open(self, device: gpu.Device, stack: ExitStack) -> None:
        self.device, self.version = device, triton.__version__
        self.drain = arrays.torch_on(device).cuda.synchronize

    def tensors(self, stack: ExitStack) -> Loop:
        pair = Tensors(self.device)
        kernel, x, y = accumulate[(1,)], pair.x, pair.y

        def run(count: int) -> None:
            for _ in range(count):
                kernel(x, y, N, BLOCK)

        return pair.sums(run)
