"""The work in CuPy, cuda.core, PyTorch and RMM. Each imports its library when it is opened."""

import numpy as np

from benchmarks.harness import Unavailable
from benchmarks.hot_loops import work
from benchmarks.hot_loops.cuda_driver import Bindings
from benchmarks.hot_loops.work import LENGTH, NBYTES, PER_FRAME, THREADS

GRID, BLOCK = (1,), (THREADS,)
FACTOR = np.float32(work.FACTOR)  # These libraries would pass a Python float as a double.


class CuPy(work.Contender):
    def open(self, device, stack):
        import cupy

        self.cupy, self.version = cupy, cupy.__version__
        cupy.cuda.Device(device.handle).use()
        self.drain = stack.enter_context(cupy.cuda.Stream(non_blocking=True)).synchronize
        self.kernel = cupy.RawKernel(work.CUDA_SOURCE, "advance")

    def operands(self):
        cupy = self.cupy
        return cupy.empty, self.kernel, cupy.asarray(work.X), cupy.asarray(work.NO_TOTAL)

    def launch(self, stack):
        empty, kernel, x, total = self.operands()
        y = empty(LENGTH, np.float32)

        def run(count):
            for _ in range(count):
                kernel(GRID, BLOCK, (y, x, total, FACTOR))

        return work.launches(run, total.get, 1)

    def empty(self, stack):
        empty = self.cupy.empty

        def run(count):
            for _ in range(count):
                for _ in PER_FRAME:
                    y = empty(LENGTH, np.float32)
            return y.nbytes

        return work.allocations(run)

    def round(self, stack):
        empty, kernel, x, total = self.operands()

        def run(count):
            for _ in range(count):
                a = empty(LENGTH, np.float32)
                b = empty(LENGTH, np.float32)
                c = empty(LENGTH, np.float32)
                kernel(GRID, BLOCK, (a, x, total, FACTOR))
                kernel(GRID, BLOCK, (b, a, total, FACTOR))
                kernel(GRID, BLOCK, (c, b, total, FACTOR))

        return work.launches(run, total.get, 3)

    def one_off(self, stack):
        empty, kernel, x, total = self.operands()

        def run(count):
            for _ in range(count):
                y = empty(LENGTH, np.float32)
                kernel(GRID, BLOCK, (y, x, total, FACTOR))

        return work.launches(run, total.get, 1)

    def upload(self, stack):
        host = self.payload
        array = self.cupy.zeros(host.shape, host.dtype)
        return self.transfers(lambda: array.set(host), array.get)

    def upload_as_new(self, stack):
        """`asarray` goes through a pool of pinned memory, which can beat `set`."""
        host, asarray, latest = self.payload, self.cupy.asarray, [None]

        def copy():
            latest[0] = asarray(host)

        copy()  # Two arrays are alive at a time, so the pool needs two.
        return self.transfers(copy, lambda: latest[0].get())

    def download(self, stack):
        array, host = self.cupy.asarray(self.payload), np.zeros_like(self.payload)
        return self.transfers(lambda: array.get(out=host), lambda: host)


class CudaCore(Bindings):
    """Its buffers and stream come from the bindings; it launches fastest with plain addresses."""

    def open(self, device, stack):
        import cuda.core as core

        if not hasattr(core, "launch"):
            raise Unavailable("cuda.core is too old")
        super().open(device, stack)
        self.core, self.version = core, core.__version__
        self.device = core.Device(device.handle)
        self.device.set_current()
        self.core_stream = core.Stream.from_handle(int(self.stream))

    def launch(self, stack):
        core, stream = self.core, self.core_stream
        options = core.ProgramOptions(arch=f"sm_{self.device.arch}")
        code = core.Program(work.CUDA_SOURCE, "c++", options).compile("cubin")
        kernel, launch = code.get_kernel("advance"), core.launch
        config = core.LaunchConfig(grid=GRID, block=BLOCK)
        (packed,), read_total = self.chain(stack, 1)
        y, x, total = (pointer.value for pointer in packed.values[:3])

        def run(count):
            for _ in range(count):
                launch(stream, config, kernel, y, x, total, FACTOR)

        return work.launches(run, read_total, 1)


class PyTorch(work.Contender):
    def open(self, device, stack):
        import torch

        if not torch.cuda.is_available():
            raise Unavailable("this PyTorch has no CUDA")
        self.torch, self.version = torch, str(torch.__version__)
        self.device = torch.device("cuda", device.handle)
        self.drain = torch.cuda.current_stream(self.device).synchronize

    def empty(self, stack):
        empty, dtype, device = self.torch.empty, self.torch.float32, self.device

        def run(count):
            for _ in range(count):
                for _ in PER_FRAME:
                    y = empty(LENGTH, dtype=dtype, device=device)
            return y.nbytes

        return work.allocations(run)

    def upload(self, stack):
        host = self.torch.from_numpy(self.payload)
        tensor = self.torch.zeros_like(host, device=self.device)
        return self.transfers(lambda: tensor.copy_(host), lambda: tensor.cpu().numpy())

    def download(self, stack):
        tensor = self.torch.from_numpy(self.payload).to(self.device)
        host = self.torch.from_numpy(np.zeros_like(self.payload))
        return self.transfers(lambda: host.copy_(tensor), host.numpy)


class Rmm(work.Contender):
    def open(self, device, stack):
        import rmm
        from cuda.bindings import runtime
        from rmm.pylibrmm.stream import DEFAULT_STREAM

        runtime.cudaSetDevice(device.handle)
        self.rmm, self.version, self.drain = rmm, rmm.__version__, DEFAULT_STREAM.synchronize

    def empty(self, stack):
        resources, new = self.rmm.mr, self.rmm.DeviceBuffer
        pool = resources.PoolMemoryResource(resources.CudaMemoryResource(), 16 * NBYTES)

        def run(count):
            for _ in range(count):
                for _ in PER_FRAME:
                    y = new(size=NBYTES, mr=pool)
            return y.nbytes

        return work.allocations(run)
