"""The work in cuda.core, PyTorch and RMM. Each imports its library when it is opened."""

from contextlib import ExitStack

import numpy as np

from benchmarks.harness import Loop, Unavailable
from benchmarks.hot_loops import kernels, work
from benchmarks.hot_loops.cuda_driver import Bindings
from benchmarks.hot_loops.work import LENGTH, NBYTES
from saferes import gpu


class CudaCore(Bindings):
    """Its buffers and stream come from the bindings; it launches fastest with plain addresses."""

    def open(self, device: gpu.Device, stack: ExitStack) -> None:
        import cuda.core as core

        if not hasattr(core, "launch"):
            raise Unavailable("cuda.core is too old")
        super().open(device, stack)
        self.core, self.version = core, core.__version__
        self.device = core.Device(device.handle)
        self.device.set_current()
        self.core_stream = core.Stream.from_handle(int(self.stream))

    def launch(self, stack: ExitStack) -> Loop:
        core, stream = self.core, self.core_stream
        options = core.ProgramOptions(arch=f"sm_{self.device.arch}")
        code = core.Program(kernels.CUDA_SOURCE, "c++", options).compile("cubin")
        kernel, launch = code.get_kernel("advance"), core.launch
        config = core.LaunchConfig(grid=(1,), block=(kernels.THREADS,))
        factor = np.float32(kernels.FACTOR)  # A Python float would go as a double.
        (packed,), read_total = self.chain(stack, 1)
        y, x, total = (pointer.value for pointer in packed.values[:3])

        def run(count: int) -> None:
            for _ in range(count):
                launch(stream, config, kernel, y, x, total, factor)

        return work.launches(run, read_total)


class PyTorch(work.Contender):
    def open(self, device: gpu.Device, stack: ExitStack) -> None:
        torch = work.torch_with_cuda()
        self.torch, self.version = torch, str(torch.__version__)
        self.device = torch.device("cuda", device.handle)
        self.drain = torch.cuda.current_stream(self.device).synchronize

    def empty(self, stack: ExitStack) -> Loop:
        empty, dtype, device = self.torch.empty, self.torch.float32, self.device

        def run(count: int) -> int:
            for _ in range(count):
                y = empty(LENGTH, dtype=dtype, device=device)
            return y.nbytes

        return work.giving(run, NBYTES)

    def upload(self, stack: ExitStack) -> Loop:
        host = self.torch.from_numpy(self.payload)
        tensor = self.torch.zeros_like(host, device=self.device)
        return self.transfers(lambda: tensor.copy_(host), lambda: tensor.cpu().numpy())

    def download(self, stack: ExitStack) -> Loop:
        tensor = self.torch.from_numpy(self.payload).to(self.device)
        host = self.torch.from_numpy(np.zeros_like(self.payload))
        return self.transfers(lambda: host.copy_(tensor), host.numpy)


class Rmm(work.Contender):
    def open(self, device: gpu.Device, stack: ExitStack) -> None:
        import rmm
        from cuda.bindings import runtime
        from rmm.pylibrmm.stream import DEFAULT_STREAM

        runtime.cudaSetDevice(device.handle)
        self.rmm, self.version, self.drain = rmm, rmm.__version__, DEFAULT_STREAM.synchronize

    def empty(self, stack: ExitStack) -> Loop:
        resources, new = self.rmm.mr, self.rmm.DeviceBuffer
        pool = resources.PoolMemoryResource(resources.CudaMemoryResource(), 16 * NBYTES)

        def run(count: int) -> int:
            for _ in range(count):
                y = new(size=NBYTES, mr=pool)
            return y.nbytes

        return work.giving(run, NBYTES)
