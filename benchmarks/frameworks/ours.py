"""The launches in saferes, with every check and the ledger on."""

from contextlib import ExitStack

from cuda.bindings import driver

import saferes
from benchmarks.frameworks import arrays, kernels
from benchmarks.frameworks.kernels import BLOCK
from benchmarks.frameworks.operands import MANY, ZEROS, N, Tensors, X, sums
from benchmarks.harness import Loop
from benchmarks.hot_loops import work
from benchmarks.hot_loops.cuda_driver import checked
from saferes import gpu


class Saferes(work.Contender):
    def open(self, device: gpu.Device, stack: ExitStack) -> None:
        self.version, self.device = saferes.__version__, device
        self.session = stack.enter_context(gpu.session(device))
        self.kernel = self.session.kernel(kernels.SOURCE, "accumulate")

    def drain(self) -> None:
        """The whole context, since the launches are on other libraries' streams."""
        with self.session.activate():
            checked(driver.cuCtxSynchronize())

    def passing(self, x: object, y: object) -> work.Run:
        kernel = self.kernel

        def run(count: int) -> None:
            for _ in range(count):
                kernel(x, y, N, threads=N, block=BLOCK)

        return run

    def tensors(self, stack: ExitStack) -> Loop:
        pair = Tensors(self.device)
        return pair.sums(self.passing(pair.x, pair.y))

    def wrapped(self, stack: ExitStack) -> Loop:
        s, pair = stack.enter_context(self.session.scope()), Tensors(self.device)
        kernel, x, y = self.kernel, pair.x, pair.y

        def run(count: int) -> None:
            for _ in range(count):
                kernel(s.wrap(x), s.wrap(y), N, threads=N, block=BLOCK)

        return pair.sums(run)

    def wrapped_on_stream(self, stack: ExitStack) -> Loop:
        s, pair = stack.enter_context(self.session.scope()), Tensors(self.device)
        kernel, x, y = self.kernel, pair.x, pair.y
        stream = arrays.torch_on(self.device).cuda.current_stream()  # Slower than a launch.

        def run(count: int) -> None:
            for _ in range(count):
                kernel(
                    s.wrap(x, stream=stream), s.wrap(y, stream=stream), N, threads=N, block=BLOCK
                )

        return pair.sums(run)

    def everyday(self, stack: ExitStack) -> Loop:
        kernel, pairs = self.kernel, Tensors(self.device, MANY)
        cuda = arrays.torch_on(self.device).cuda
        side = cuda.Stream()

        def run(count: int) -> None:
            with cuda.stream(side):
                for x, y in pairs.in_turn(count):
                    kernel(x, y, N, threads=N)

        return pairs.sums(run)

    def cupy_arrays(self, stack: ExitStack) -> Loop:
        x, y = arrays.in_cupy(self.device, X), arrays.in_cupy(self.device, ZEROS)
        return sums(self.passing(x, y), y.get)

    def reading(self, stack: ExitStack, x: object) -> Loop:
        """The sum goes to a buffer, since a JAX array cannot be written."""
        y = stack.enter_context(self.session.upload(ZEROS))
        return sums(self.passing(x, y), y.download)

    def jax_array(self, stack: ExitStack) -> Loop:
        return self.reading(stack, arrays.in_jax(self.device, X))

    def numba_array(self, stack: ExitStack) -> Loop:
        return self.reading(stack, arrays.in_numba(self.device, X))
