"""Memory that another library holds: DLPack, the CUDA array interface, and NumPy views."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes.errors import UnsupportedError
from saferes.lifetime.record import PROCESS, Record, attach
from saferes.runtime.allocator import Block
from saferes.runtime.context import Context
from saferes.runtime.region import Region

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# Where the device is, in a DLManagedTensor and in a DLManagedTensorVersioned.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}


class NotExportable(UnsupportedError, BufferError, AttributeError):
    """DLPack's consumers expect a BufferError, and `hasattr` an AttributeError."""


class Hold(Record):
    """Keeps a block from being reused or freed. It belongs to the process, not to the session."""

    tree: Context

    def __init__(self, region: Region, on_host: bool) -> None:
        self.tree = region.tree
        self.region = region
        self.block: Block | None = region.block
        self.producer = region.producer
        self.on_host = on_host

    def spare_bytes(self) -> tuple[int, int, int]:
        speaks_for_all = self.tree.root.owner is None and next(iter(self.tree.holds), None) is self
        return 0, 0, self.tree.exported_bytes() if speaks_for_all else 0

    def dispose(self) -> None:
        context, block, region = self.tree, self.block, self.region
        with context.lock:
            if context.closed:
                context.holds.pop(self, None)
                if not context.lanes:
                    context.backend.close(keep=held_memory(context))
            if self not in context.holds:
                return
            if not self.on_host and not context.backend.lost:
                # The consumer's kernels may outlast its reference, so the next user follows them.
                region.peer = context.backend.consumers
                context.enqueue(context.default, None, writes=[region])
                if block is not None:
                    region.retire(block)
            del context.holds[self]
            if block is None:
                context.defer(self._let_go_of_producer)
                return
            block.holds.discard(self)
            if not any(hold.region is region for hold in block.holds):
                region.peer = None
                if region.ended is None and not region.label and not self.on_host:
                    region.token = region.spec.token
            if block.orphaned:
                (context.host_memory if self.on_host else context.device_memory).give_back(block)

    def _let_go_of_producer(self) -> None:
        self.producer = None


def held_memory(context: Context) -> list[Any]:
    return [hold.block.memory for hold in context.holds if hold.block is not None]


def hold(region: Region, holder: object, on_host: bool = False) -> None:
    """Keep the allocation of `region` for as long as `holder` lives."""
    context, root = region.tree, region.root
    context.tidy()
    record = Hold(root, on_host)
    record.release_when_dropped(holder)
    attach(record, PROCESS)
    with context.lock:
        region.require_live()
        if root.account in context.uncharged:
            root.account.charge_late()
        context.holds[record] = None
        if record.block is not None:
            record.block.holds.add(record)
        if not on_host:
            # From now on our work and the consumer's are ordered, which the fast path is not.
            root.peer = root.peer or context.backend.consumers
            family = [root]
            for member in family:
                member.token = None
                family.extend(c for c in member.children or () if isinstance(c, Region))


class _Lease:
    """The base of an array. Unlike an array, it outlives every slice that is cut from it."""

    def __init__(self, region: Region) -> None:
        self.__array_interface__ = {
            "version": 3,
            "shape": (region.spec.nbytes,),
            "typestr": "|u1",
            "data": (region.address, False),
        }


def array_over(region: Region, on_host: bool) -> NDArray[Any]:
    spec = region.spec
    if not spec.nbytes:
        return np.empty(spec.shape, spec.dtype)
    lease = _Lease(region)
    hold(region, lease, on_host)
    return np.asarray(lease).view(spec.dtype).reshape(spec.shape)


def require_exportable(region: Region) -> tuple[int, int]:
    """Its DLPack device."""
    context, root = region.tree, region.root
    if context.backend.dlpack_device is None:
        raise NotExportable(
            f"{context.backend.device} cannot share memory in this way; "
            "use download(), or native() for a pyopencl.Buffer"
        )
    region.require_live()
    context.refuse_while_recording("an export")
    if root.block is None and root.peer is None and region.spec.nbytes:
        raise NotExportable("a program's global cannot be exported; copy it into a buffer")
    return context.backend.dlpack_device


def dlpack(region: Region, max_version: tuple[int, int] | None) -> Any:
    """NumPy builds the capsule, since its deleter is safe on any thread and at shutdown."""
    device, context = require_exportable(region), region.tree
    array = array_over(region, on_host=False)  # Never to be read: the address is the device's.
    versioned = max_version is not None and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    options: dict[str, Any] = {"max_version": max_version} if versioned else {}
    try:
        capsule = array.__dlpack__(**options)
    except BufferError as error:
        raise NotExportable(f"DLPack has no dtype for {region.describe()}: {error}") from None
    finally:
        del array
    name = _capsule_name(capsule)
    tensor = _capsule_pointer(capsule, name)
    (ctypes.c_int32 * 2).from_address(tensor + _DEVICE_OFFSETS[name])[:] = [*device]
    if not region.spec.nbytes:
        ctypes.c_void_p.from_address(tensor + _DEVICE_OFFSETS[name] - 8).value = None
    context.submit(context.default, None, writes=[region])
    return capsule


def cuda_array_interface(region: Region) -> dict[str, Any]:
    """It names no stream, since consumers would keep the handle after the stream has gone."""
    context, spec = region.tree, region.spec
    context.submit(context.default, None, writes=[region])
    interface = {
        "version": 3,
        "shape": spec.shape,
        "typestr": spec.dtype.str,
        "data": (region.address, region.read_only),
        "strides": None,
        "stream": None,
    }
    return {**interface, "descr": spec.dtype.descr} if spec.dtype.names else interface
