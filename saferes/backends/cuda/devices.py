"""Which CUDA devices there are, and whether they work."""

from __future__ import annotations

import ctypes
from typing import Any

from saferes.backends.protocol import Backend, Device
from saferes.errors import ArgumentError, DeviceError

ADVICE = (
    "For CUDA, install NVIDIA's driver, and the extra that matches it:\n"
    '  pip install "saferes[cuda]"     # driver 580 or newer; else "saferes[cuda12]"'
)
_OLDEST_DRIVER = 12040


def _describe(ordinal: int) -> Device:
    from saferes.backends.cuda.api import ask, device_attribute

    name = ask("cuDeviceGetName", 256, ordinal).split(b"\0")[0].decode(errors="replace")
    return Device(
        name.strip(),
        "cuda",
        "gpu",
        ask("cuDeviceTotalMem", ordinal),
        True,
        ordinal,
        compute_units=device_attribute("MULTIPROCESSOR_COUNT", ordinal),
        max_block=device_attribute("MAX_THREADS_PER_BLOCK", ordinal),
        max_shared=device_attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", ordinal),
        has_float64=True,
        has_images=True,
    )


def list_devices(problems: list[str]) -> list[Device]:
    try:
        from saferes.backends.cuda.api import ask
    except ImportError as error:
        problems.append(f"CUDA: cuda-python cannot be imported ({error})")
        return []
    try:
        ask("cuInit", 0)
        if (version := ask("cuDriverGetVersion")) < _OLDEST_DRIVER:
            found = f"{version // 1000}.{version % 1000 // 10}"
            problems.append(f"CUDA: the driver supports CUDA {found}, and 12.4 is needed")
            return []
        return [_describe(ordinal) for ordinal in range(ask("cuDeviceGetCount"))]
    except DeviceError as error:
        problems.append(f"CUDA: {error}")
    except Exception as error:  # The class for a missing library differs between versions.
        problems.append(f"CUDA: NVIDIA's driver cannot be loaded ({str(error).splitlines()[0]})")
    return []


def problem_with(device: Device) -> str | None:
    from saferes.backends.cuda.compiler import nvrtc_problem

    return nvrtc_problem()


def backend_for(device: Device, context: Any = None, stream: int | None = None) -> Backend:
    from saferes.backends.cuda.backend import CudaBackend

    return CudaBackend(device, context, stream)


def stream_handle(thing: Any) -> int | None:
    if type(thing).__name__ in ("CUstream", "cudaStream_t"):
        return int(thing)
    if hasattr(thing, "__cuda_stream__") and not isinstance(thing, type):
        protocol = thing.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1])
    if "stream" in type(thing).__name__.lower():  # PyTorch, CuPy and Numba.
        for name in ("cuda_stream", "ptr", "handle"):
            if (handle := getattr(thing, name, None)) is not None:
                return (handle.value or 0) if isinstance(handle, ctypes.c_void_p) else int(handle)
    return None


def borrowed(thing: Any, wanted: Device | None) -> Backend | None:
    """A backend over a CUDA context or stream. None if `thing` is neither."""
    stream = stream_handle(thing)
    is_context = type(thing).__name__ == "CUcontext"
    if stream is None and not is_context:
        return None
    from saferes.backends.cuda.api import ask

    if stream == 2:
        raise ArgumentError("the per-thread default stream differs by thread; borrow another")
    ask("cuInit", 0)
    if is_context:
        context = thing
    elif stream in (0, 1):  # The default stream belongs to whichever context is current.
        context = ask("cuCtxGetCurrent")
        if not int(context):
            return backend_for(wanted or _describe(0), None, stream)
    else:
        context = ask("cuStreamGetCtx", stream)
    if not int(context):
        raise ArgumentError("borrow= was given a null context; make or retain one first")
    ask("cuCtxPushCurrent", context)
    try:
        ordinal = int(ask("cuCtxGetDevice"))
    finally:
        ask("cuCtxPopCurrent")
    backend: Any = backend_for(_describe(ordinal), type(context)(int(context)), stream)
    backend.lender = thing  # CuPy destroys a stream with its last reference.
    return backend  # type: ignore[no-any-return]
