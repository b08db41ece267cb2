"""One session's CUDA context: the primary one, unless another is borrowed."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import sys
import weakref
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from cuda.bindings import driver

from saferes.backends import dlpack
from saferes.backends.cuda.api import CudaApi, device_attribute
from saferes.backends.cuda.capture import CapturedReplay, StreamCapture, watch_graph
from saferes.backends.cuda.compiler import CudaBuild
from saferes.backends.cuda.context_peer import ContextPeer
from saferes.backends.cuda.devices import arch_of, compiler_problem
from saferes.backends.cuda.graph import CudaReplay
from saferes.backends.cuda.guests import GuestStreams
from saferes.backends.cuda.images import CudaImage, limits_of
from saferes.backends.cuda.libraries import CudaLibraries
from saferes.backends.cuda.lookout import CudaLookout
from saferes.backends.cuda.module import CudaModule
from saferes.backends.cuda.peer_access import allow_reading
from saferes.backends.cuda.pointers import checked_span, is_device_address
from saferes.backends.cuda.queue import CudaCalls, CudaQueue
from saferes.backends.cuda.status import OUT_OF_MEMORY
from saferes.backends.foreign import Libraries
from saferes.backends.images import ImageFormat, ImageLimits, Sampler
from saferes.backends.owned import Owned
from saferes.backends.protocol import ArrayLayout, Backend, Device, Module, Peer
from saferes.backends.steps import Memory, Queue, Span, Step
from saferes.errors import DeviceError, UnsupportedError
from saferes.source.signature import Request

R = TypeVar("R")
_NON_BLOCKING = 1


class CudaBackend:
    alignment = 256
    max_pattern = 4
    queue_depth = 512  # The driver blocks, deaf to Ctrl-C, at about twice this.
    snapshot_limit = 32 << 10
    stages = True
    compiles_unlocked = True
    pointers_by_value = True
    lender: object = None
    consumers: Peer | None = None
    consumers_are_all = False
    libraries: Libraries  # These once it is open.
    _libraries: CudaLibraries
    _calls: CudaCalls

    def __init__(self, device: Device, context: Any, stream: int | None) -> None:
        """`context` and `stream` are to be borrowed, or None."""
        self.device = device
        self.max_allocation = device.memory
        self.dlpack_device: tuple[int, int] | None = (dlpack.CUDA, device.handle)
        self._borrowed = (context, stream)
        self._api = CudaApi()
        self._queues: dict[CudaQueue, None] = {}  # Those that are open.
        self._foundation: list[Owned] = []  # What exported memory needs in order to be freed.
        self._exporting = False  # Closed, but for memory that consumers work on.
        self._captures: weakref.WeakSet[CapturedReplay] = weakref.WeakSet()
        self._has_pool = bool(self._attribute("MEMORY_POOLS_SUPPORTED"))
        self._options: tuple[str, ...] = ()  # For every compile.
        self._reached: set[int] = set()  # The devices that peer access was tried for.

    def _attribute(self, name: str) -> int:
        return device_attribute(name, self.device.handle)

    @property
    def lost(self) -> bool:
        return self._api.lost

    def open(self, exact: bool) -> CudaQueue:
        if exact:
            self._has_pool, self._options = False, ("-lineinfo",)
        api, (context, stream) = self._api, self._borrowed
        if context is None or self._is_primary(context):
            self._foundation.append(api.retain_primary(self.device.handle))
        else:
            api.context = context
        self._calls = CudaCalls(api)
        guests, is_primary = GuestStreams(self._calls, self._queues), bool(self._foundation)
        self.libraries = self._libraries = CudaLibraries(guests, self.device.handle, is_primary)
        self.consumers = ContextPeer(self._calls, self._libraries)
        self.consumers_are_all = self._calls.context_wait is not None
        service = api.create("cuStreamCreate", "cuStreamDestroy", _NON_BLOCKING)
        self._foundation.append(service)
        api.service_stream = service.slot[0][1]  # Last, since `close` takes it to mean "open".
        return self.queue() if stream is None else self._adopt_queue(stream, None)

    def _is_primary(self, context: Any) -> bool:
        """Such a context is retained, so that exports outlive its lender's reference."""
        status, _, active = driver.cuDevicePrimaryCtxGetState(self.device.handle)
        if status or not active:
            return False
        self._api.objects.free(self._api.retain_primary(self.device.handle))
        return int(self._api.context) == int(context)

    def _adopt_queue(self, handle: int, owned: Owned | None) -> CudaQueue:
        queue = CudaQueue(self._calls, handle, owned, self._queues)
        queue.may_be_captured = owned is None
        self._queues[queue] = None
        return queue

    def queue(self, priority: int = 0) -> CudaQueue:
        create = "cuStreamCreateWithPriority"
        owned = self._api.create(create, "cuStreamDestroy", _NON_BLOCKING, priority)
        return self._adopt_queue(int(owned.slot[0][1]), owned)

    def close(self, keep: Collection[Memory | Module] = (), is_in_use: bool = False) -> None:
        api = self._api
        needed = {*self._foundation, *(owned for kept in keep for owned in _objects_of(kept))}
        # An interrupted close is run again, and the driver crashes on a destroyed stream.
        queues = [queue for queue in list(self._queues) if queue.owned is None or queue.owned.slot]
        with contextlib.ExitStack() as steps:
            if not keep:
                steps.callback(api.objects.free_all)
            if api.service_stream is not None and self._foundation[-1].slot:
                # The pool gives memory back to the device only when a stream is synchronised.
                steps.callback(self._wait, "cuStreamSynchronize", api.service_stream)
                steps.callback(api.objects.free_all, needed)
                if self._exporting:  # A consumer's kernels may outlast its reference.
                    steps.callback(self._wait, "cuCtxSynchronize")
                for replay in list(self._captures):
                    steps.callback(replay.close)
                for queue in queues:
                    steps.callback(self._drain, queue)
            self._queues.clear()
            self._exporting = is_in_use
        self.lender = None

    def _drain(self, queue: CudaQueue) -> None:
        if not self.lost and not queue.capture_id():
            self._api.call("cuStreamSynchronize", queue.handle)

    def _wait(self, name: str, *arguments: Any) -> None:
        if not self.lost:
            self._api.call(name, *arguments)

    def entered(self) -> AbstractContextManager[object]:
        return self._api.entered()

    def free_bytes(self) -> int | None:
        return int(self._api.call("cuMemGetInfo")[0])

    def allocate(self, nbytes: int) -> Memory | None:
        if not self._has_pool:
            return self._allocate("cuMemAlloc", "cuMemFree", nbytes)
        stream, idle = self._api.service_stream, self._service_is_idle()
        memory = self._allocate("cuMemAllocAsync", "cuMemFreeAsync", nbytes, stream)
        if idle:
            self._api.call("cuStreamSynchronize", stream)
        else:
            self._calls.allocated = self._service().mark()
        return memory

    def _service(self) -> CudaQueue:
        return CudaQueue(self._calls, int(self._api.service_stream), None, {})

    def _service_is_idle(self) -> bool:
        """It is not while an order with another library holds up every stream of the context."""
        return self._api.is_idle(self._api.service_stream)

    def allocate_pinned(self, nbytes: int) -> Memory | None:
        return self._allocate("cuMemHostAlloc", "cuMemFreeHost", nbytes, 0)

    def _allocate(self, name: str, destroy: str, nbytes: int, *more: Any) -> Memory | None:
        owned = _if_there_is_room(self._api.create, name, destroy, nbytes, *more)
        return None if owned is None else Memory(int(owned.slot[0][1]), nbytes, owned)

    def image_limits(self, axes: int) -> ImageLimits:
        return limits_of(self.device.handle, axes)

    def allocate_image(self, image_format: ImageFormat) -> Memory | None:
        return _if_there_is_room(CudaImage, self._api, image_format)

    def sampler(self, sampler: Sampler) -> int:
        raise UnsupportedError("CUDA has no samplers of their own; pass image.texture(sampler)")

    def shares_work_with(self, other: Backend) -> bool:
        return isinstance(other, CudaBackend)

    def reach_memory_of(self, other: Backend) -> None:
        assert isinstance(other, CudaBackend)
        if (ordinal := other.device.handle) not in self._reached:
            allow_reading(self._api, self.device.handle, other._api, ordinal)
            self._reached.add(ordinal)

    def free(self, memory: Memory) -> None:
        if memory.handle is not None:
            if self._exporting:
                self._wait("cuCtxSynchronize")
            idle = not self.lost and self._service_is_idle()
            for owned in _objects_of(memory):
                self._api.objects.free(owned)
            if idle:
                self._wait("cuStreamSynchronize", self._api.service_stream)

    def lend(self, place: Span) -> AbstractContextManager[Any]:
        return contextlib.nullcontext(driver.CUdeviceptr(place.address))

    def array_peer(self, known: Peer | None) -> Peer:
        assert self.consumers is not None
        return self.consumers

    def as_array(self, place: Span, layout: ArrayLayout, lease: object, peer: Any) -> Any:
        try:
            cupy = importlib.import_module("cupy")
        except ImportError:
            raise UnsupportedError(
                "as_array() gives a CuPy array on CUDA: pip install cupy-cuda13x, or cupy-cuda12x; "
                "for a tensor, use torch.from_dlpack(buffer)"
            ) from None
        memory = cupy.cuda.UnownedMemory(place.address, place.nbytes, lease, self.device.handle)
        first = cupy.cuda.MemoryPointer(memory, layout.address - place.address)
        return cupy.ndarray(layout.shape, layout.dtype, first, layout.strides)

    def wrap_pointer(self, address: int, nbytes: int) -> tuple[Span, Peer | None]:
        return checked_span(self._api, self.device.handle, address, nbytes), self.consumers

    def is_on_device(self, address: int) -> bool:
        return is_device_address(self._api, address)

    def replay(self, steps: list[Step]) -> CudaReplay:
        replay = CudaReplay(self._api)
        try:
            replay.build(steps)
        except BaseException:
            replay.close()
            raise
        return replay

    def capture(self) -> StreamCapture:
        libraries, torch = self._libraries, sys.modules.get("torch")
        if torch is not None and torch.cuda.is_available():
            torch.cuda.init()  # The function may be the first to use it.
        libraries.frameworks()
        capture = StreamCapture(libraries, libraries.torch, libraries.cupy)
        self._captures.add(capture.replay)
        return capture

    def lookout(self) -> CudaLookout:
        return CudaLookout(self._libraries)

    def watch_graph(self, queue: Queue) -> Callable[[], bool]:
        # Its replays cannot be made to follow the allocations, as our own queues are.
        self._api.call("cuStreamSynchronize", self._api.service_stream)
        return watch_graph(self._api, queue)

    def compile(self, request: Request) -> CudaModule:
        device = self.device
        if request.compiler == "nvrtc" and not device.has_compiler:
            raise UnsupportedError(
                f"{device} takes only binaries, through s.load(): {compiler_problem(device.handle)}"
            )
        request = dataclasses.replace(request, options=self._options + request.options)
        return self._module(CudaBuild(request, arch_of(device.handle)))

    def load(self, binary: bytes) -> CudaModule:
        return self._module(binary)

    def _module(self, source: CudaBuild | bytes) -> CudaModule:
        shared_limit = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        return CudaModule(self._calls, shared_limit, source, self._queues)


def _objects_of(kept: Any) -> list[Owned]:
    return [kept.handle] if type(kept) is Memory else kept.objects()


def _if_there_is_room(make: Callable[..., R], *arguments: Any) -> R | None:
    try:
        return make(*arguments)
    except DeviceError as error:
        if error.code == OUT_OF_MEMORY:
            return None
        raise
