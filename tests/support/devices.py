"""The devices that the suite runs on."""

import functools
import os
import re
import types

_LABEL_OF_PLATFORM = {
    "NVIDIA CUDA": "nvidia-opencl",
    "Portable Computing Language": "pocl",
    "Oclgrind": "oclgrind",
    "Intel(R) OpenCL": "intel-cpu",
    "Intel(R) FPGA Emulation Platform for OpenCL(TM)": "fpga-emulator",
    "rusticl": "rusticl",
}


def raw(device):
    import pyopencl as cl

    return cl.Device.from_int_ptr(device.handle)


@functools.cache
def label(device):
    """A short name for test ids. It names the driver, since several can have the same CPU."""
    if device.backend == "cuda":
        return "cuda"
    platform = raw(device).platform.name
    return _LABEL_OF_PLATFORM.get(platform) or re.split(r"\W+", platform.lower())[0] + "-opencl"


def can_stall(device):
    """Oclgrind runs commands inside clFlush and clFinish, and spins there on an unset event."""
    return label(device) != "oclgrind"


@functools.cache
def present():
    """Every usable device. SAFERES_TEST_REQUIRE lists labels that must be among them."""
    from saferes import gpu

    found = tuple(gpu.devices())
    if not found:
        raise RuntimeError("no usable device; `python -m saferes devices` says why")
    required = set(os.environ.get("SAFERES_TEST_REQUIRE", "").replace(",", " ").split())
    if missing := required - set(map(label, found)):
        raise RuntimeError(f"required devices are missing: {', '.join(sorted(missing))}")
    return found


@functools.cache
def has_cuda():
    try:
        from cuda.bindings import driver

        return not driver.cuInit(0)[0] and driver.cuDeviceGetCount()[1] > 0
    except (ImportError, OSError, RuntimeError):
        return False


def checked(result):
    """The value of a `cuda.bindings` call that must succeed."""
    status, *values = result
    assert not status, status
    return values[0] if len(values) == 1 else tuple(values)


@functools.cache
def unwatched_driver():
    """`cuda.bindings.driver` as it was at the first call, for calls that no witness should see."""
    from cuda.bindings import driver

    return types.SimpleNamespace(**vars(driver))


@functools.cache
def hold_primary_contexts():
    """Keep CUDA's contexts for the whole run: making one anew takes longer than most tests."""
    driver = unwatched_driver()
    checked(driver.cuInit(0))
    return [
        checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(ordinal))))
        for ordinal in range(checked(driver.cuDeviceGetCount()))
    ]


@functools.cache
def shared_context(device):
    """For sessions to borrow, where a context takes a large part of a second to make."""
    if (device.backend, device.kind) != ("opencl", "gpu"):
        return None
    import pyopencl as cl

    return cl.Context([raw(device)])


def synchronize(cuda_stream):
    checked(unwatched_driver().cuStreamSynchronize(cuda_stream))
