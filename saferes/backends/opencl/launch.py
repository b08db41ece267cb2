"""Setting a kernel's arguments and queueing it on OpenCL."""

from __future__ import annotations

from saferes.backends.opencl.api import OpenCLApi, direct
from saferes.backends.opencl.blocks import CpuBlocks
from saferes.backends.opencl.memory import Memories
from saferes.backends.owned import Owned
from saferes.backends.steps import NOWHERE, Launch, Memory, Queue, Span
from saferes.native.raw_memory import Words
from saferes.native.zeroed import Zeroed
from saferes.source.signature import Signature

_SVM_POINTERS = 0x11B6  # CL_KERNEL_EXEC_INFO_SVM_PTRS
_MAX_KERNEL_OBJECTS = 16

# The forms in which an argument is set.
_BYTES = 0
_ADDRESS = 1
_BUFFER = 2
_LOCAL = 3

_set_argument = direct("clSetKernelArg", brief=True)
_set_address = direct("clSetKernelArgSVMPointer", brief=True)
_set_info = direct("clSetKernelExecInfo", brief=True)
_enqueue = direct("clEnqueueNDRangeKernel")


class KernelObjects(Zeroed):
    """One kernel's driver objects, one for each way in which it is called.

    On NVIDIA, an argument that was once an address can be nothing else. And a list of the memory
    that is reached through pointers can be replaced, but not emptied.
    """

    def __init__(self, api: OpenCLApi, program: int, name: str) -> None:
        self.api = api
        self._source = (program, name.encode())
        self._objects: dict[tuple[object, ...], Owned] = {}

    def get(self, oddities: tuple[object, ...]) -> int:
        owned = self._objects.get(oddities)
        if owned is None:
            if len(self._objects) >= _MAX_KERNEL_OBJECTS:
                self.api.objects.free(self._objects.pop(next(iter(self._objects))))
            owned = self.api.create("clCreateKernel", "clReleaseKernel", *self._source)
            self._objects[oddities] = owned
        handle: int = owned.slot[0]
        return handle

    def close(self) -> None:
        for owned in self._objects.values():
            self.api.objects.free(owned)


class OpenCLLaunch(Launch):
    def __init__(
        self,
        kernels: KernelObjects,
        memories: Memories,
        signature: Signature,
        blocks: CpuBlocks | None,
    ) -> None:
        super().__init__(signature)
        self._kernels = kernels
        self._memories = memories
        self._blocks = blocks
        self._sizes = Words(9)  # The threads, the block, and the offset.
        self._forms, self._usual_forms = Words(self.count), Words(self.count)
        self._places = [NOWHERE] * self.count
        self._lengths = Words(self.count)
        self._buffer = Words(1)
        usual = {"pointer": _ADDRESS if memories.svm else _BUFFER, "local": _LOCAL}
        for index, parameter in enumerate(signature.parameters):
            self._usual_forms.set(index, usual.get(parameter.kind, _BYTES))

    def set_place(self, index: int, memory: Memory, address: int, nbytes: int) -> None:
        self.arguments.set_word(index, address)
        self._forms.set(index, _ADDRESS if memory.address else _BUFFER)
        self._lengths.set(index, nbytes)
        self._places[index] = memory

    def set_local(self, index: int, nbytes: int) -> None:
        self._forms.set(index, _LOCAL)
        self._lengths.set(index, nbytes)
        Launch.set_local(self, index, nbytes)

    def set_bytes(self, index: int, data: bytes) -> None:
        self._forms.set(index, _BYTES)
        self.arguments.set_bytes(index, data)

    def set_arguments(self) -> int:
        """Gives the kernel object that has them."""
        oddities: tuple[object, ...] = ("reaches",) if self.reached else ()
        for index in range(self.count):
            if self._forms.get(index) != self._usual_forms.get(index):
                oddities += (index, self._forms.get(index))
        kernel, arguments = self._kernels.get(oddities), self.arguments
        for index in range(self.count):
            form, function = self._forms.get(index), _set_argument
            if form == _ADDRESS:
                function = _set_address
                status = function.call(kernel, index, arguments.word(index))
            elif form == _BYTES:
                value = arguments.pointers.get(index)
                status = function.call(kernel, index, arguments.size(index), value)
            elif form == _LOCAL:
                status = function.call(kernel, index, self._lengths.get(index), 0)
            else:
                self._buffer.set(0, self._buffer_object(index))
                status = function.call(kernel, index, 8, self._buffer.address)
            if status:
                raise self._kernels.api.error(function.name, status)
        if self.reached:
            self._declare_reached(kernel)
        return kernel

    def _buffer_object(self, index: int) -> int:
        nbytes = self._lengths.get(index)
        if not nbytes:
            return 0
        return self._memories.exact(Span(self._places[index], self.arguments.word(index), nbytes))

    def _declare_reached(self, kernel: int) -> None:
        bases = Words(len(self.reached))
        for index, memory in enumerate(self.reached):
            bases.set(index, memory.address)
        if status := _set_info.call(kernel, _SVM_POINTERS, 8 * len(self.reached), bases.address):
            raise self._kernels.api.error(_set_info.name, status)

    def run(self, queue: Queue) -> None:
        kernel, threads, block = self.set_arguments(), self.threads, self.block
        sizes = self._set_sizes(0, threads.x, threads.y, threads.z)
        local = first = 0
        if self.offset.axes:
            first = self._set_sizes(6, self.offset.x, self.offset.y, self.offset.z)
        if block.axes:
            local = self._set_sizes(3, block.x, block.y, block.z)
        elif self._blocks is not None and (chosen := self._blocks.choose(threads.sizes())):
            local = self._set_sizes(3, chosen[0], 1, 1)
        queue.log.note(self.name)
        status = _enqueue.call(queue.handle, kernel, threads.axes, first, sizes, local, 0, 0, 0)
        if status:
            raise self._kernels.api.error(_enqueue.name, status)

    def _set_sizes(self, at: int, x: int, y: int, z: int) -> int:
        self._sizes.set(at, x)
        self._sizes.set(at + 1, y)
        self._sizes.set(at + 2, z)
        return self._sizes.address + at * 8
