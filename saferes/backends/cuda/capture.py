"""Graphs by stream capture, with other libraries' work in them."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from saferes.backends.cuda.api import RELAXED_CAPTURE, CudaApi
from saferes.backends.cuda.context_peer import note_capture
from saferes.backends.cuda.frameworks import CuPy, Torch
from saferes.backends.cuda.graph import CudaReplay
from saferes.backends.cuda.libraries import CudaLibraries
from saferes.backends.protocol import Peer
from saferes.backends.steps import Launch, Queue
from saferes.errors import DeviceError, UnsupportedError

_NON_BLOCKING = 1
_NO_DESTRUCTOR_SYNC = _MOVE = 1
_BROKEN_CAPTURE = range(900, 909)
# By device. Tensors remember the stream that made them, and cuBLAS keeps memory for each.
_idle_torch_streams: dict[int, list[Any]] = {}


class CapturedReplay(CudaReplay):
    """If PyTorch took part it owns the graph, since it must renew its random numbers."""

    torch: Torch | None = None
    torch_graph: Any = None
    cupy_pool: Any = None  # It keeps the temporaries, and lends them to nothing else.

    def run(self, queue: Any) -> None:
        if self.torch is None:
            super().run(queue)
            return
        queue.log.note(self.label)
        with self.torch.on_stream(queue.handle):
            self.torch_graph.replay()

    def close(self) -> None:
        if self.torch_graph is not None or self.cupy_pool is not None:
            # Their destructors call the driver, and someone may be capturing.
            with contextlib.nullcontext() if self._api.lost else self._api.entered():
                self.torch_graph = self.cupy_pool = None
        super().close()


class StreamCapture:
    """The mode is relaxed, so that libraries may allocate and load their kernels."""

    queue: Queue

    def __init__(
        self,
        libraries: CudaLibraries,
        torch: Torch | None,
        cupy: CuPy | None,
        is_late: bool = False,
    ) -> None:
        """If it `is_late`, it may begin inside a `with` block of the user's, and outlast that."""
        self._libraries = libraries
        self._api = libraries.streams.calls.api
        self._is_late = is_late
        self._torch = torch
        self._cupy = cupy
        self._undo = contextlib.ExitStack()
        self.replay = CapturedReplay(self._api)

    def peers(self) -> list[Peer]:
        return [each for each in (self._torch, self._cupy) if each is not None]

    def begin(self) -> None:
        self._undo.callback(note_capture, self, False)
        note_capture(self, True)
        handle = self._begin_alone() if self._torch is None else self._begin_with(self._torch)
        self.queue = self._libraries.streams.queue_for(handle)
        if self._cupy is not None:
            self._bring_in(self._cupy, handle)

    def _begin_alone(self) -> int:
        api = self._api
        owned = api.create("cuStreamCreate", "cuStreamDestroy", _NON_BLOCKING)
        self._undo.callback(api.objects.free, owned)
        stream = owned.slot[0][1]
        self._undo.callback(self._end_alone, stream)
        api.call("cuStreamBeginCapture", stream, driver.CUstreamCaptureMode(RELAXED_CAPTURE))
        return int(stream)

    def _end_alone(self, stream: Any) -> None:
        try:
            self.replay.graph = self._api.create("cuStreamEndCapture", "cuGraphDestroy", stream)
        except DeviceError as error:
            if error.code not in _BROKEN_CAPTURE:
                raise
            raise UnsupportedError(
                f"the capture was broken ({error}): something waited for the device, or left "
                "work on another stream. Do that before s.graph(), or between replays."
            ) from None

    def _begin_with(self, torch: Torch) -> int:
        cuda = torch.module.cuda
        if not hasattr(cuda.CUDAGraph, "raw_cuda_graph_exec"):
            raise UnsupportedError("capture=True needs PyTorch 2.9; or use torch.cuda.graph")
        idle = _idle_torch_streams.setdefault(torch.ordinal, [])
        stream = idle.pop() if idle else cuda.Stream(torch.ordinal)
        self._undo.callback(idle.append, stream)
        self._undo.enter_context(cuda.stream(stream))
        graph = cuda.CUDAGraph(keep_graph=True)
        graph.capture_begin(capture_error_mode="relaxed")
        self._undo.callback(graph.capture_end)
        self.replay.torch, self.replay.torch_graph = torch, graph
        return int(stream.cuda_stream)

    def _bring_in(self, cupy: CuPy, handle: int) -> None:
        cuda, stream = cupy.module.cuda, cupy.stream_for(handle)
        self.replay.cupy_pool = pool = cuda.MemoryPool()
        self._undo.enter_context(cuda.using_allocator(pool.malloc))
        if self._is_late:
            cupy.use(stream)
            return
        # The end of a block goes back to the stream of the block around it, not to the last.
        self._undo.callback(cupy.use, cupy.current_stream())
        self._undo.enter_context(cuda.Device(cupy.ordinal))
        self._undo.enter_context(stream)

    def note(self, queue: Queue, launch: Launch) -> None:
        (node,) = self._api.call("cuStreamGetCaptureInfo", queue.handle)[3]
        self.replay.note(launch, node)

    def end(self) -> None:
        self._undo.close()

    def finish(self) -> CapturedReplay:
        self.end()
        self._libraries.frameworks()
        if (self._libraries.torch, self._libraries.cupy) != (self._torch, self._cupy):
            raise UnsupportedError(
                "PyTorch or CuPy was first imported during the capture, too late to take part; "
                "import it before s.graph()"
            )
        replay = self.replay
        if replay.torch is None:
            replay.instantiate()
        else:
            replay.torch_graph.instantiate()
            replay.handle = replay.torch_graph.raw_cuda_graph_exec()
        return replay

    def abandon(self) -> None:
        with contextlib.suppress(Exception):  # The error that broke the capture says more.
            self.end()
        self.replay.close()


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new_lock = _python_function("PyThread_allocate_lock", ctypes.c_void_p)
_acquire = _python_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_release = _python_function("PyThread_release_lock", None, ctypes.c_void_p)
_free_lock = _python_function("PyThread_free_lock", None, ctypes.c_void_p)


def watch_graph(api: CudaApi, queue: Queue) -> Callable[[], bool]:
    """The driver calls a destructor on its own thread, perhaps after Python has shut down.

    So that is no Python code, but the C function that releases a lock.
    """
    graph = api.call("cuStreamGetCaptureInfo", queue.handle)[2]
    lock = _new_lock()
    _acquire(lock, 0)
    destructor = driver.CUhostFn(ctypes.cast(_release, ctypes.c_void_p).value)
    token = api.call("cuUserObjectCreate", lock, destructor, 1, _NO_DESTRUCTOR_SYNC)
    try:
        api.call("cuGraphRetainUserObject", graph, token, 1, _MOVE)
    except DeviceError:
        api.attempt("cuUserObjectRelease", token, 1)
        raise

    return _GraphEnd(lock)


class _GraphEnd:
    def __init__(self, lock: int) -> None:
        self._lock = lock
        self._has_come = False

    def __call__(self) -> bool:
        if not self._has_come and _acquire(self._lock, 0):
            self._has_come = True
            weakref.finalize(self, _free_lock, self._lock)  # Until now the driver needed it.
        return self._has_come
