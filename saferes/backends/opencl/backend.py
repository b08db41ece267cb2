"""One session's OpenCL context."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from ctypes import byref, c_void_p
from functools import partial
from typing import Any

import pyopencl as cl

from saferes.backends.foreign import Libraries
from saferes.backends.images import ImageFormat, ImageLimits, Sampler
from saferes.backends.opencl.api import OpenCLApi, own_errors
from saferes.backends.opencl.compiler import OpenCLBuild
from saferes.backends.opencl.images import OpenCLImages
from saferes.backends.opencl.interop import ArrayPeer, OpenCLLibraries
from saferes.backends.opencl.launch import OpenCLLaunch
from saferes.backends.opencl.lookout import OpenCLLookout
from saferes.backends.opencl.memory import Memories, Objects
from saferes.backends.opencl.module import OpenCLModule
from saferes.backends.opencl.queue import OpenCLQueue
from saferes.backends.owned import Owned, Spent
from saferes.backends.protocol import ArrayLayout, Backend, Device, Module, Peer
from saferes.backends.steps import Memory, Queue, Replay, Span, Step
from saferes.errors import UnsupportedError
from saferes.source.signature import Request

_PROFILING = cl.command_queue_properties.PROFILING_ENABLE


class OpenCLBackend:
    max_pattern = 128
    queue_depth = 2048
    snapshot_limit = 1 << 20
    stages = False
    pointers_by_value = False
    lost = False
    dlpack_device: tuple[int, int] | None = None
    consumers: Peer | None = None
    consumers_are_all = False
    _default: OpenCLQueue  # These once it is open.
    _memories: Memories

    @own_errors()
    def __init__(self, device: Device, context: int, queue: int) -> None:
        """`context` and `queue` are handles to borrow, or 0."""
        raw = cl.Device.from_int_ptr(device.handle)
        self.device = device
        self.compiles_unlocked = "Oclgrind" not in device.name  # There it would crash.
        self.alignment = max(128, raw.mem_base_addr_align // 8)
        # NVIDIA reports a quarter of its memory, and holds only shared virtual memory to that.
        self.max_allocation = device.memory if "NVIDIA" in raw.vendor else raw.max_mem_alloc_size
        # Each of NVIDIA's fills by address leaks 1 KiB, and keeps the context for good. It lets
        # two queues fill parts of one buffer object at once, which OpenCL leaves undefined.
        self._uses_windows = "NVIDIA" in raw.vendor
        self._borrowed = (context, queue)
        self._api = OpenCLApi()
        self._spent = Spent()
        self._queues: dict[OpenCLQueue, None] = {}  # Those that are open.
        self._foundation: list[Owned] = []  # What exported memory needs in order to be freed.
        self._images = OpenCLImages(self._api, device.handle)
        self._clock: OpenCLQueue | None = None
        self._exporting = False  # Closed, but for the memory and the queue of arrays.
        self.libraries: Libraries = OpenCLLibraries(
            self._api, device.handle, self.alignment, self._queues, self._new_guest
        )

    @own_errors()
    def open(self, exact: bool) -> OpenCLQueue:
        api, (context, queue) = self._api, self._borrowed
        if context:
            owned = api.retain("Context", context)
        else:
            members = byref(c_void_p(self.device.handle))
            owned = api.create("clCreateContext", "clReleaseContext", None, 1, members, None, None)
        api.context = owned.slot[0]
        service = self._new_queue()
        self._foundation = [owned, service]
        self._memories = Memories(api, self.device.real_pointers, self.alignment, service.slot[0])
        default = self._adopt_queue(
            api.retain("CommandQueue", queue) if queue else self._new_queue()
        )
        if queue and not default.lend().properties & _PROFILING:
            default.clock = self._clock_queue()
        self._default = default
        return default

    def _clock_queue(self) -> OpenCLQueue:
        self._clock = self._clock or self.queue()
        return self._clock

    def _new_queue(self) -> Owned:
        arguments = (self._api.context, self.device.handle, _PROFILING)
        return self._api.create("clCreateCommandQueue", "clReleaseCommandQueue", *arguments)

    def _queue_over(self, handle: int, owned: Owned | None) -> OpenCLQueue:
        shared = (self._spent, self._queues, self._uses_windows)
        return OpenCLQueue(self._api, self._memories, handle, owned, *shared)

    def _adopt_queue(self, owned: Owned) -> OpenCLQueue:
        queue = self._queue_over(owned.slot[0], owned)
        self._queues[queue] = None
        return queue

    def _new_guest(self, handle: int, has_clock: bool) -> OpenCLQueue:
        guest = self._queue_over(handle, None)
        guest.is_guest = guest.may_go = True
        guest.clock = None if has_clock else self._clock_queue()
        return guest

    def queue(self, priority: int = 0) -> OpenCLQueue:
        """A priority is a hint, which OpenCL's core has no way to take."""
        return self._adopt_queue(self._new_queue())

    def close(self, keep: Collection[Memory | Module] = (), is_in_use: bool = False) -> None:
        memories = [kept.handle for kept in keep if isinstance(kept, Memory)]
        needed = [owned for objects in memories for owned in (objects.main, objects.mapping)]
        needed += self._foundation if keep else []
        self._exporting = is_in_use and bool(keep)
        needed += [self._default.owned] if self._exporting else []
        with contextlib.ExitStack() as steps:
            steps.callback(self._api.objects.free_all, set(needed))
            for queue in list(self._queues):
                if queue.owned is not None and queue.owned.slot:
                    steps.callback(self._api.call, "clFinish", queue.handle)

    def entered(self) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def free_bytes(self) -> int | None:
        return None

    def allocate(self, nbytes: int) -> Memory | None:
        return self._memories.allocate(nbytes)

    def allocate_pinned(self, nbytes: int) -> Memory | None:
        return self._memories.allocate_pinned(nbytes)

    def image_limits(self, axes: int) -> ImageLimits:
        return self._images.limits(axes)

    def allocate_image(self, image_format: ImageFormat) -> Memory | None:
        return self._images.allocate(image_format)

    def sampler(self, sampler: Sampler) -> int:
        return self._images.sampler(sampler)

    def shares_work_with(self, other: Backend) -> bool:
        is_alike = other.device.real_pointers == self.device.real_pointers
        is_here = isinstance(other, OpenCLBackend) and other._api.context == self._api.context
        return is_here and is_alike

    def reach_memory_of(self, other: Backend) -> None:
        """The devices of one context have the same memory objects."""

    def free(self, memory: Memory) -> None:
        if memory.handle is not None:
            if self._exporting:  # An array's work may outlast its reference.
                self._api.call("clFinish", self._default.handle)
            self._memories.free(memory)

    def lend(self, place: Span) -> AbstractContextManager[Any]:
        return self._memories.lend(place)

    def array_peer(self, known: Peer | None) -> Peer:
        if isinstance(known, ArrayPeer):
            return known
        return ArrayPeer((known if isinstance(known, Queue) else self._default).lend(), [])

    @own_errors()
    def as_array(self, place: Span, layout: ArrayLayout, lease: object, peer: Any) -> Any:
        import pyopencl.array

        queue, (shape, dtype, strides, address) = peer.queue or self._default.lend(), layout
        if not place.nbytes:
            return pyopencl.array.Array(queue, shape, dtype)
        offset = (place.address - place.memory.address) % self.alignment
        handle = self._memories.exact(place.part(-offset, offset + place.nbytes))
        data: Any = cl.Buffer.from_int_ptr(handle)
        data._saferes_lease = lease
        start = place.address - offset - place.memory.address
        data._saferes_place = (self._memories.whole(place.memory), start)  # See in_parent().
        offset += address - place.address
        return pyopencl.array.Array(
            queue, shape, dtype, data=data, offset=offset, strides=strides, events=peer.events
        )

    def wrap_pointer(self, address: int, nbytes: int) -> tuple[Span, Peer | None]:
        if not self.device.real_pointers:
            raise UnsupportedError(
                f"{self.device} has no shared virtual memory, and so no addresses; use wrap()"
            )
        return Span(Memory(address, nbytes, Objects(None)), address, nbytes), None

    def is_on_device(self, address: int) -> bool:
        """OpenCL cannot tell another library's shared virtual memory from the host's."""
        return self._memories.holds(address)

    def replay(self, steps: list[Step]) -> Replay:
        for step in steps:
            if isinstance(step, OpenCLLaunch):
                step.set_arguments()  # What the device refuses must not stop a replay.
        return Replay(steps)

    def capture(self) -> None:
        """OpenCL has none."""

    def lookout(self) -> OpenCLLookout:
        return OpenCLLookout()

    def watch_graph(self, queue: Queue) -> Callable[[], bool]:
        raise UnsupportedError("OpenCL has no captures")

    def compile(self, request: Request) -> OpenCLModule:
        if not self.device.has_compiler:
            raise UnsupportedError(
                f"{self.device} has no compiler, so it takes binaries only. Build "
                f"{request.filename} with its vendor's offline compiler, and give the result to "
                "s.load(). gpu.declare() gives the text that structs= would put before the source."
            )
        return self._module(OpenCLBuild, request)

    def load(self, binary: bytes) -> OpenCLModule:
        return self._module(OpenCLBuild.from_binary, binary)

    def _module(self, build: Any, source: Request | bytes) -> OpenCLModule:
        api, device = self._api, self.device
        make = partial(
            build, api.context, device.handle, source, real_pointers=device.real_pointers
        )
        return OpenCLModule(api, self._memories, device.handle, make)
