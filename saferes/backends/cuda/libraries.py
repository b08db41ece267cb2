"""Finding out which library an array or a stream is from."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import numpy as np

from saferes.backends.cuda.arrays import require_device, take_capsule, take_interface
from saferes.backends.cuda.devices import stream_handle
from saferes.backends.cuda.frameworks import CuPy, Framework, Torch
from saferes.backends.cuda.guests import GuestStreams
from saferes.backends.cuda.pointers import checked_span
from saferes.backends.foreign import ForeignArray, Libraries
from saferes.backends.steps import Queue

_modules = sys.modules
_NO_DEVICE_ARRAYS = (np.ndarray, type)


class CudaLibraries(Libraries):
    torch: Torch | None
    cupy: CuPy | None

    def __init__(self, streams: GuestStreams, ordinal: int, is_primary: bool) -> None:
        self.streams = streams
        self._ordinal = ordinal
        self._present: list[Framework] = []
        # Both work in the primary context. In another, their arrays are like any library's.
        self._awaits_torch = self._awaits_cupy = is_primary

    def frameworks(self) -> list[Framework]:
        """Those that the program is using by now."""
        if self._awaits_torch and "torch" in _modules:
            self._meet_torch(_modules["torch"])
        if self._awaits_cupy and "cupy" in _modules:
            self._meet_cupy(_modules["cupy"])
        return self._present

    def _meet_torch(self, module: Any) -> None:
        cuda = getattr(module, "cuda", None)  # It is missing while another thread imports it.
        if cuda is not None and cuda.is_initialized():
            if module.version.cuda:
                self.torch = Torch(module, self.streams, self._ordinal)
                self._list_present()
            self._awaits_torch = False

    def _meet_cupy(self, module: Any) -> None:
        if hasattr(module, "ndarray") and hasattr(module, "cuda"):
            cupy = CuPy(module, self.streams, self._ordinal)
            with contextlib.suppress(RuntimeError):  # It was built for another driver.
                cupy.current_handle()
                self.cupy = cupy
                self._list_present()
            self._awaits_cupy = False

    def _list_present(self) -> None:
        self._present = [each for each in (self.torch, self.cupy) if each is not None]

    def read(self, value: Any, array: ForeignArray) -> bool:
        array.clear()
        for framework in self.frameworks():
            array_type = framework.array_type
            if isinstance(value, array_type):
                framework.read(value, array)
                array.library = framework
                return True
        return self._read_by_protocol(value, array)

    def _read_by_protocol(self, value: Any, array: ForeignArray) -> bool:
        if isinstance(value, _NO_DEVICE_ARRAYS):
            return False
        if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__"):
            if not (array.is_for_wrap and _has_useful_interface(value)):
                self._require_device_of(value)
                array.needs_queue = True
                return True
        elif not hasattr(value, "__cuda_array_interface__"):
            return False
        stream = take_interface(array, value)
        if array.nbytes:
            checked_span(self.streams.calls.api, self._ordinal, array.address, array.nbytes)
        if not array.is_for_wrap:
            array.queue = self.streams.queue_for(stream)
        array.keeper = value
        return True

    def _require_device_of(self, value: Any) -> None:
        try:
            device_type, device_id = value.__dlpack_device__()
        except (BufferError, ValueError):  # Such as an array that is spread over devices.
            device_type = device_id = 0
        require_device(int(device_type), device_id or 0, self._ordinal)

    def read_for(self, value: Any, array: ForeignArray, queue: Queue | None) -> None:
        api = self.streams.calls.api
        stream = int(api.service_stream) if queue is None else queue.handle or 1
        array.clear()
        array.keeper = take_capsule(array, value, stream, self._ordinal)
        array.read_only = array.read_only or _is_from_jax(value)  # Its capsules do not say so.
        if queue is None:
            api.call("cuStreamSynchronize", api.service_stream)

    def queue_of(self, stream: Any) -> Queue | None:
        handle = stream_handle(stream)
        return None if handle is None else self.streams.queue_for(handle)

    def capturing(self) -> Queue | None:
        for framework in self.frameworks():
            handle = framework.current_handle()
            if handle and self.streams.calls.capture_id(handle):
                return self.streams.queue_for(handle)
        return None

    def forget(self, queue: Any) -> None:
        self.streams.forget(queue)


def _is_from_jax(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("jax", "jaxlib")


def _has_useful_interface(value: Any) -> bool:
    """It can describe structs, which DLPack cannot. JAX's lacks the small floats."""
    try:
        return not _is_from_jax(value) and hasattr(value, "__cuda_array_interface__")
    except (RuntimeError, TypeError, KeyError):
        return False
