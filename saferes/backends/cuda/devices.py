"""Which CUDA devices there are, and whether they work."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

from saferes.backends.cuda import nvrtc
from saferes.backends.protocol import Backend, Device
from saferes.errors import ArgumentError, DeviceError, NoDeviceError

_ADVICE = (
    "For CUDA, install NVIDIA's driver, and the extra that matches it:\n"
    '  pip install "saferes[cuda]"     # driver 580 or newer; else "saferes[cuda12]"'
)
_OLDEST_DRIVER = (12, 4)
_OLDEST_ARCH_OF_CUDA_12 = 50
# With both sets of libraries installed, the newer is loaded.
_TO_CUDA_12 = (
    "change to CUDA 12's packages with both of these:\n"
    "  pip uninstall nvidia-cuda-nvrtc nvidia-nvjitlink nvidia-cuda-runtime\n"
    '  pip install "saferes[cuda12]"'
)


def _name(ordinal: int) -> str:
    from saferes.backends.cuda.api import ask

    name: bytes = ask("cuDeviceGetName", 256, ordinal)
    return name.split(b"\0")[0].decode(errors="replace").strip()


def _describe(ordinal: int) -> Device:
    from saferes.backends.cuda.api import ask, device_attribute

    return Device(
        _name(ordinal),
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
        has_compiler=compiler_problem(ordinal) is None,
    )


def arch_of(ordinal: int) -> int:
    """The compute capability, such as 90."""
    from saferes.backends.cuda.api import device_attribute

    major, minor = (
        device_attribute(f"COMPUTE_CAPABILITY_{n}", ordinal) for n in ("MAJOR", "MINOR")
    )
    return major * 10 + minor


def _driver_version() -> tuple[int, int]:
    from saferes.backends.cuda.api import ask

    version: int = ask("cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


def _dotted(version: tuple[int, int]) -> str:
    return "{}.{}".format(*version)


def compiler_problem(ordinal: int) -> str | None:
    """Why the device cannot run what the installed NVRTC makes, and the cure. None if it can."""
    if problem := nvrtc.nvrtc_problem():
        return problem
    driver, compiler = _driver_version(), nvrtc.version()
    too_old = f"the driver supports CUDA {_dotted(driver)}, too old for NVRTC {_dotted(compiler)}"
    if driver[0] < compiler[0]:
        return f"{too_old}. Upgrade it to 580 or newer, or {_TO_CUDA_12}"
    arch, known = arch_of(ordinal), nvrtc.known_archs()
    if arch < min(known):
        cure = _TO_CUDA_12 if arch >= _OLDEST_ARCH_OF_CUDA_12 else 'use backend="opencl".'
        return (
            f"its compute capability is {arch / 10}, and NVRTC {_dotted(compiler)} starts at "
            f"{min(known) / 10}; {cure}"
        )
    if arch not in known and driver < compiler:  # Only a cubin runs on an older minor version.
        return f"{too_old}'s PTX, which is all that it makes for this GPU. Upgrade the driver."
    return None


def usable_devices(problems: list[str]) -> Iterator[Device]:
    found = []  # A generator would run the handlers as it is dropped, where an interrupt is lost.
    try:
        for ordinal in _ordinals():
            if problem := compiler_problem(ordinal):
                problems.append(f"{_name(ordinal)} (cuda): {problem}")
            else:
                found.append(_describe(ordinal))
    except ImportError as error:
        problems += [f"CUDA: cuda-python cannot be imported ({error})", _ADVICE]
    except (DeviceError, NoDeviceError) as error:
        problems += [f"CUDA: {error}", _ADVICE]
    except Exception as error:  # The class for a missing library differs between versions.
        reason = str(error).partition("\n")[0]
        problems += [f"CUDA: NVIDIA's driver cannot be loaded ({reason})", _ADVICE]
    return iter(found)


def only_by_name() -> list[Device]:
    """Those that the installed NVRTC does not suit. With no NVRTC, CUDA is not installed."""
    try:
        ordinals = _ordinals()
    except Exception:  # `usable_devices` says why.
        return []
    return [] if nvrtc.nvrtc_problem() else list(map(_describe, filter(compiler_problem, ordinals)))


def _ordinals() -> range:
    from saferes.backends.cuda.api import ask

    ask("cuInit", 0)
    if (version := _driver_version()) < _OLDEST_DRIVER:
        raise NoDeviceError(f"the driver supports CUDA {_dotted(version)}, and 12.4 is needed")
    return range(ask("cuDeviceGetCount"))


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
