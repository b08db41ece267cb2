"""OpenCL programs and their kernels."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

import pyopencl as cl

from saferes.backends.opencl.api import OpenCLApi, own_errors
from saferes.backends.opencl.blocks import CpuBlocks
from saferes.backends.opencl.compiler import OpenCLBuild
from saferes.backends.opencl.launch import KernelObjects, OpenCLLaunch
from saferes.backends.opencl.memory import Memories
from saferes.backends.steps import Copy, Span
from saferes.errors import UnsupportedError
from saferes.source.build import Build
from saferes.source.signature import Signature


class OpenCLModule:
    has_globals = writes_globals = False
    build: Build

    def __init__(
        self, api: OpenCLApi, memories: Memories, device: int, make: Callable[[], OpenCLBuild]
    ) -> None:
        self.api = api
        self.memories = memories
        self.device = device
        self._owned = api.objects.new("close")
        try:
            self._owned.slot.append(make())
        except BaseException:
            self.close()
            raise
        self.build = self.program = self._owned.slot[0]

    def function(self, name: str) -> OpenCLFunction:
        return OpenCLFunction(self, self.build.signature(name))

    def variable(self, name: str) -> Span:
        raise UnsupportedError(
            f"OpenCL gives the host no access to a program's globals; pass {name!r} as a buffer"
        )

    def binary(self) -> bytes:
        binary: bytes = self.program.binary()
        return binary

    def close(self) -> None:
        self.api.objects.free(self._owned)


class OpenCLFunction:
    before: Sequence[Copy] = ()
    after: Sequence[Copy] = ()

    @own_errors()
    def __init__(self, module: OpenCLModule, signature: Signature) -> None:
        self._module = module
        self.signature = signature
        device, asked = cl.Device.from_int_ptr(module.device), cl.kernel_work_group_info
        self._blocks = CpuBlocks() if device.type == cl.device_type.CPU else None
        self._kernels = KernelObjects(module.api, module.program.handle, signature.name)
        self.max_block = tuple(device.max_work_item_sizes)
        self.max_threads = self._ask(asked.WORK_GROUP_SIZE)
        if "NVIDIA" in device.vendor:  # It answers 256 for every kernel, and runs more.
            self.max_threads = device.max_work_group_size
        self.max_shared = device.local_mem_size - self._ask(asked.LOCAL_MEM_SIZE)

    def _ask(self, what: int) -> int:
        answer, module = ctypes.c_uint64(), self._module
        arguments = (self._kernels.get(()), module.device, what, 8, ctypes.byref(answer), None)
        module.api.call("clGetKernelWorkGroupInfo", *arguments)
        return answer.value

    def max_active_blocks(self, threads: int, shared: int) -> int:
        raise UnsupportedError("OpenCL does not tell a kernel's occupancy; a CUDA session does")

    def new_launch(self) -> OpenCLLaunch:
        return OpenCLLaunch(self._kernels, self._module.memories, self.signature, self._blocks)

    def lend(self) -> cl.Kernel:
        # A kernel of its own, since ours may be set to addresses, and then refuse buffers.
        return cl.Kernel(cl.Program.from_int_ptr(self._module.program.handle), self.signature.name)

    def close(self) -> None:
        self._kernels.close()
