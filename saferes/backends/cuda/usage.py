"""How much device memory is in use, for programs that may have no session.

It goes through ctypes, and asks only where the program has already loaded the CUDA driver.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from time import monotonic

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NVML = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"
_NVML_NOT_AVAILABLE = 2**64 - 1
_MOST_PROCESSES = 256
_RETRY_SECONDS = 0.25


class _ProcessInfo(ctypes.Structure):
    _fields_ = (
        ("pid", ctypes.c_uint),
        ("used_bytes", ctypes.c_ulonglong),
        ("gpu_instance", ctypes.c_uint),
        ("compute_instance", ctypes.c_uint),
    )


def _if_loaded(name: str) -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
        if ctypes.WinDLL("kernel32").GetModuleHandleExW(0, name, ctypes.byref(ctypes.c_void_p())):
            return ctypes.CDLL(name)
    return None


class _DriverSearch:
    """Finds the driver if it is loaded. A failed search is slow, so it is not repeated at once."""

    def __init__(self) -> None:
        self._found: ctypes.CDLL | None = None
        self._next_try = 0.0

    def __call__(self, at_once: bool = False) -> ctypes.CDLL | None:
        is_due = at_once or monotonic() >= self._next_try
        if self._found is None and is_due:
            self._next_try = monotonic() + _RETRY_SECONDS
            self._found = _if_loaded(_DRIVER)
        return self._found


_loaded_driver = _DriverSearch()


@functools.cache
def _nvml() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL(_NVML)
    except OSError:
        return None
    usable = hasattr(library, "nvmlDeviceGetComputeRunningProcesses_v3")
    return library if usable and library.nvmlInit_v2() == 0 else None


def has_context() -> bool:
    """Whether the program has started a primary context, on any device."""
    driver = _loaded_driver(at_once=True)
    devices, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if driver is None or driver.cuDeviceGetCount(ctypes.byref(devices)):
        return False
    for device in range(devices.value):
        driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        if active.value:
            return True
    return False


def free_bytes() -> tuple[str, int] | None:
    """A label for the device of this thread's current context, and its free memory."""
    driver = _loaded_driver()
    device, free, total = ctypes.c_int(), ctypes.c_size_t(), ctypes.c_size_t()
    if (
        driver is None
        or driver.cuCtxGetDevice(ctypes.byref(device))
        or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    ):
        return None
    return f"CUDA device {device.value}", free.value


def own_bytes() -> int | None:
    """The memory that this process holds on all NVIDIA devices.

    None where NVML does not list this process, as in many containers, or gives no figure, as
    with the usual driver on Windows.
    """
    nvml = _nvml() if _loaded_driver() else None
    devices = ctypes.c_uint()
    if nvml is None or nvml.nvmlDeviceGetCount_v2(ctypes.byref(devices)):
        return None
    shares = []
    for index in range(devices.value):
        device, count = ctypes.c_void_p(), ctypes.c_uint(_MOST_PROCESSES)
        processes = (_ProcessInfo * _MOST_PROCESSES)()
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)):
            continue
        if nvml.nvmlDeviceGetComputeRunningProcesses_v3(device, ctypes.byref(count), processes):
            continue
        shares += [p.used_bytes for p in processes[: count.value] if p.pid == os.getpid()]
    return sum(shares) if shares and _NVML_NOT_AVAILABLE not in shares else None
