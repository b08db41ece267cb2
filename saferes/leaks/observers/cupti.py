"""Subscribing to CUPTI, which calls back around the CUDA driver's functions."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator

from saferes.errors import UnsupportedError

_DRIVER_DOMAIN, _RESOURCE_DOMAIN, _CONTEXT_ENDS = 1, 3, 2
_HAS_SUBSCRIBER = 39
_CALLBACK_IDS = 2048


def has_driver() -> bool:
    return any(map(os.path.exists, ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg")))


def _load() -> ctypes.CDLL:
    try:
        from cuda import pathfinder

        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)
    except (ImportError, OSError, RuntimeError, ValueError):
        raise UnsupportedError(
            'CUPTI is not installed: pip install "cuda-pathfinder>=1.8" nvidia-cuda-cupti, '
            "or nvidia-cuda-cupti-cu12 for a CUDA 12 driver"
        ) from None


class Subscription:
    def __init__(self, callback: int) -> None:
        self._cupti, self._handle = _load(), ctypes.c_void_p()
        subscribe = self._cupti.cuptiSubscribe
        status = subscribe(ctypes.byref(self._handle), ctypes.c_void_p(callback), None)
        if status == _HAS_SUBSCRIBER:
            raise UnsupportedError(
                "a profiler has CUPTI, which serves one at a time: run without Nsight, "
                "compute-sanitizer or torch.profiler"
            )
        if status:
            raise UnsupportedError(
                f"CUPTI refused with status {status}: install the one that matches the driver"
            )
        self._cupti.cuptiEnableCallback(1, self._handle, _RESOURCE_DOMAIN, _CONTEXT_ENDS)

    def functions(self) -> Iterator[tuple[int, str]]:
        """The id and the name, without suffixes, of each driver function."""
        name = ctypes.c_char_p()
        for index in range(1, _CALLBACK_IDS):
            if not self._cupti.cuptiGetCallbackName(_DRIVER_DOMAIN, index, ctypes.byref(name)):
                yield index, (name.value or b"").decode().partition("_")[0]

    def follow(self, index: int) -> None:
        self._cupti.cuptiEnableCallback(1, self._handle, _DRIVER_DOMAIN, index)

    def end(self) -> None:
        self._cupti.cuptiUnsubscribe(self._handle)
