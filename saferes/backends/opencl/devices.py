"""Which OpenCL devices there are, and whether they work."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from saferes.backends.protocol import Backend, Device
from saferes.errors import ArgumentError

if TYPE_CHECKING:
    import pyopencl

_KINDS = ("gpu", "cpu", "other")
_ADVICE = (
    "For OpenCL, install your GPU's driver, or a CPU runtime with one of:\n"
    "  sudo apt-get install pocl-opencl-icd\n"
    "  conda install -c conda-forge pocl"
)


def describe(raw: pyopencl.Device) -> Device:
    import pyopencl as cl

    kind: Literal["gpu", "cpu", "other"] = "other"
    if raw.type & (cl.device_type.GPU | cl.device_type.CPU) == cl.device_type.GPU:
        kind = "gpu"
    elif raw.type & (cl.device_type.GPU | cl.device_type.CPU) == cl.device_type.CPU:
        kind = "cpu"
    has_svm = (
        cl.get_cl_header_version() >= (2, 0)  # On macOS pyopencl is built for 1.2.
        and not raw.version.startswith("OpenCL 1.")
        and raw.address_bits == 64
        and bool(raw.svm_capabilities & cl.device_svm_capabilities.COARSE_GRAIN_BUFFER)
    )
    return Device(
        raw.name.strip(),
        "opencl",
        kind,
        raw.global_mem_size,
        has_svm,
        raw.int_ptr,
        compute_units=raw.max_compute_units,
        max_block=raw.max_work_group_size,
        max_shared=raw.local_mem_size,
        has_float64="cl_khr_fp64" in raw.extensions.split(),
        has_images=bool(raw.image_support),
        has_compiler=bool(raw.compiler_available),
    )


def usable_devices(problems: list[str]) -> Iterator[Device]:
    known = len(problems)
    for device in sorted(_listed(problems), key=_rank):
        try:
            _prove_usable(device)
        except _Unusable as error:
            problems.append(f"{device}: {error}")
        else:
            yield device
    if len(problems) > known:
        problems.append(_ADVICE)


def only_by_name() -> list[Device]:
    """A device that is not available, or whose compiler is broken, cannot be trusted with less."""
    return []


def _rank(device: Device) -> tuple[bool, int]:
    return not device.has_compiler, _KINDS.index(device.kind)


def _listed(problems: list[str]) -> list[Device]:
    try:
        import pyopencl as cl
    except ImportError as error:
        problems.append(f"OpenCL: pyopencl cannot be imported ({error}); run: pip install pyopencl")
        return []
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        problems.append(f"OpenCL: no platform is installed ({error})")
        return []
    found: dict[int, Device] = {}  # The loader can list one platform twice.
    for platform in platforms:
        try:
            found.update({raw.int_ptr: describe(raw) for raw in platform.get_devices()})
        except cl.Error as error:
            problems.append(f"OpenCL platform {platform.name}: {error}")
    if not found:
        problems.append("OpenCL: no platform has a device")
    return list(found.values())


class _Unusable(Exception):
    pass


@functools.cache
def _prove_usable(device: Device) -> None:
    """Some CPU runtimes list a device that cannot compile. A GPU's context is too slow to try."""
    import pyopencl as cl

    raw = cl.Device.from_int_ptr(device.handle)
    if not raw.available:
        raise _Unusable("it is not available")
    if device.kind == "gpu" or not device.has_compiler:
        return
    source = "__kernel void probe(__global int *x) { x[0] = 1; }"
    try:
        cl._cl._Program(cl.Context([raw]), source)._build(b"", [raw])
    except cl.Error as error:
        reason = " ".join(str(error).split())[:300]
    else:
        return
    raise _Unusable(f"it cannot compile a kernel: {reason}")


def backend_for(device: Device, context: int = 0, queue: int = 0) -> Backend:
    from saferes.backends.opencl.backend import OpenCLBackend

    return OpenCLBackend(device, context, queue)


def borrowed(thing: Any, wanted: Device | None) -> Backend | None:
    """A backend over a pyopencl context or queue. None if `thing` is neither."""
    cl = sys.modules.get("pyopencl")
    if cl is None or not isinstance(thing, (cl.CommandQueue, cl.Context)):
        return None
    from saferes.backends.opencl.api import own_errors

    with own_errors():
        if isinstance(thing, cl.Context):
            members = [describe(raw) for raw in thing.devices]
            device = wanted if wanted in members and wanted else members[0]
            return backend_for(device, thing.int_ptr)
        if thing.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ArgumentError("a session cannot run on an out-of-order queue; borrow its context")
        return backend_for(describe(thing.device), thing.context.int_ptr, thing.int_ptr)
