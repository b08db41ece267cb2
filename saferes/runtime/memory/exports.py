"""Memory that another library holds: through DLPack, as an array, or in a captured graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from saferes.backends import dlpack as capsules
from saferes.backends.protocol import ArrayLayout, Module, Peer
from saferes.backends.steps import Memory
from saferes.errors import UnsupportedError
from saferes.lifetime.record import PROCESS, Record, attach
from saferes.lifetime.release import keep_until
from saferes.runtime.memory.allocator import Block
from saferes.runtime.memory.region import Globals, Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation


class NotExportable(UnsupportedError, BufferError, AttributeError):
    """DLPack's consumers expect a BufferError, and `hasattr` an AttributeError."""


class ExportRecord(Record):
    """Keeps a block from being reused or freed. It belongs to the process, not to the session."""

    def __init__(self, region: Region, peer: Peer | None, is_graph: bool) -> None:
        """Without a `peer`, the memory is the host's. A graph ends only after its replays."""
        self.tree = self.state = region.state
        self.region = region
        self.block: Block | None = region.block
        self.producer = region.keeper()
        self.peer = peer
        self._is_graph = is_graph

    def has_consumer(self) -> bool:
        """Whether work on the device may outlast it."""
        return self.peer is not None and not self._is_graph

    def spare_bytes(self) -> tuple[int, int, int]:
        state = self.state
        speaks_for_all = state.root.owner is None and next(iter(state.exports), None) is self
        return 0, 0, state.exported_bytes() if speaks_for_all else 0

    def dispose(self) -> None:
        state = self.state
        if self.has_consumer() and self._would_break_capture():
            _dispose_later(self, lambda: not self._would_break_capture())
            return
        with state.lock:
            if state.closed:
                self._outlive_session()
            elif self in state.exports:
                self._end_within_session()

    def _would_break_capture(self) -> bool:
        """Its end is ordered with every stream."""
        state = self.state
        if state.backend.lost or self not in state.exports:
            return False
        return bool(state.joining or state.capturing(state.default) or state.libraries.capturing())

    def _outlive_session(self) -> None:
        state, block = self.state, self.block
        state.exports.pop(self, None)
        if block is not None:
            block.exports.discard(self)
        if state.streams:  # The session has yet to close its backend.
            return
        if not state.exports:
            state.backend.close()
        elif block is not None and not block.exports:
            state.backend.free(block.memory)

    def _end_within_session(self) -> None:
        state, block, region = self.state, self.block, self.region
        if self.has_consumer() and not state.backend.lost:
            # The consumer's kernels may outlast its reference, so the next user follows them.
            peer, region.peer = region.peer, self.peer
            state.enqueue(state.default, Operation([], [], [region]))
            region.peer = peer
            region.hand_on_usage()
        del state.exports[self]
        region.export_count -= 1
        if not region.export_count:
            region.after_exports()
        if block is None:
            state.defer(self._let_go_of_producer)
            return
        block.exports.discard(self)
        if block.orphaned:
            (state.host_memory if self.peer is None else state.device_memory).give_back(block)

    def _let_go_of_producer(self) -> None:
        self.producer = None


class _LateEnd(Record):
    def __init__(self, export: ExportRecord) -> None:
        self.tree, self._export = export.state, export

    def spare_bytes(self) -> tuple[int, int, int]:
        return self._export.spare_bytes()

    def dispose(self) -> None:
        self._export.dispose()


def _dispose_later(export: ExportRecord, test: Callable[[], bool]) -> None:
    record, holder = _LateEnd(export), _Lease(export.region)
    record.release_when_dropped(holder)
    attach(record, PROCESS)
    keep_until(test, holder)


def kept_past_session(state: SessionState) -> list[Memory | Module]:
    kept: list[Memory | Module] = []
    for export in state.exports:
        if export.block is not None:
            kept.append(export.block.memory)
        elif isinstance(export.region, Globals) and export.region.module is not None:
            kept.append(export.region.module)
    return kept


def hold(
    region: Region, holder: object, on_host: bool = False, is_graph: bool = False
) -> Peer | None:
    """Keep the allocation of `region` for as long as `holder` lives. Gives who will use it."""
    state, root = region.state, cast(Region, region.root())
    state.tidy()
    with state.lock:
        region.require_live()
        peer = None if on_host else state.backend.array_peer(root.peer)
    record = ExportRecord(root, peer, is_graph)
    record.release_when_dropped(holder)
    attach(record, PROCESS)
    with state.lock:
        region.require_live()
        root.export_count += 1
        state.exports[record] = None
        if record.block is not None:
            record.block.exports.add(record)
        root.peer = peer  # From now on our work and the consumer's are ordered.
    return peer


def hand_over(region: Region) -> None:
    """The consumer's work comes after ours so far, or in a capture, joins it."""
    state = region.state
    state.run(state.default, Operation([], [], [region]), None)


class _Lease:
    """The base of an array. Unlike an array, it outlives every slice that is cut from it."""

    def __init__(self, region: Region) -> None:
        extent = region.extent()
        self.__array_interface__ = {
            "version": 3,
            "shape": (extent.nbytes,),
            "typestr": "|u1",
            "data": (extent.address, False),
        }


def array_over(region: Region, on_host: bool, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not region.span_bytes:
        return np.empty(region.shape, dtype)
    lease = _Lease(region)
    hold(region, lease, on_host)
    return np.ndarray(region.shape, dtype, np.asarray(lease), 0, region.strides)


def device_array(region: Region) -> Any:
    """The same memory, as an array of the backend's array library."""
    _require_shareable(region)
    if region.read_only:
        raise NotExportable(f"{region.describe()} wraps read-only memory; copy() it first")
    lease = _Lease(region)
    peer = hold(region, lease)
    layout = ArrayLayout(region.shape, region.element.dtype, region.strides, region.address)
    array = region.state.backend.as_array(region.extent(), layout, lease, peer)
    hand_over(region)
    return array


def _require_shareable(region: Region) -> None:
    region.require_live()
    region.state.refuse_to_share_while_recording()
    if isinstance(region.root(), Globals):
        raise NotExportable("a program's global cannot be exported; copy it into a buffer")


def require_exportable(region: Region) -> tuple[int, int]:
    """Its DLPack device."""
    state = region.state
    if state.backend.dlpack_device is None:
        raise NotExportable(
            f"{state.backend.device} cannot share memory in this way; "
            "use as_array(), download(), or native() for a pyopencl.Buffer"
        )
    _require_shareable(region)
    return state.backend.dlpack_device


def dlpack(region: Region, max_version: tuple[int, int] | None) -> Any:
    """NumPy builds the capsule, since its deleter is safe on any thread and at shutdown."""
    device, dtype = require_exportable(region), region.element.dtype
    if region.extent().address != region.address:  # PyTorch would end the process.
        raise NotExportable(
            f"{region.describe()} has a negative stride, which not all of DLPack's consumers "
            "survive; copy() it first, or use as_array()"
        )
    known = np.dtype(f"u{dtype.itemsize}") if dtype.name in capsules.SMALL_FLOAT_CODES else dtype
    array = array_over(region, False, known)  # Never to be read: the address is the device's.
    versioned = max_version is not None and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    options: dict[str, Any] = {"max_version": max_version} if versioned else {}
    try:
        capsule = array.__dlpack__(**options)
    except BufferError as error:
        raise NotExportable(f"DLPack has no dtype for {region.describe()}: {error}") from None
    finally:
        del array
    capsules.relabel(capsule, device, dtype, not region.span_bytes)
    hand_over(region)
    return capsule


def cuda_array_interface(region: Region) -> dict[str, Any]:
    """It names no stream, since consumers would keep the handle after the stream has gone."""
    dtype = region.element.dtype
    hand_over(region)
    interface = {
        "version": 3,
        "shape": region.shape,
        "typestr": dtype.str,
        "data": (region.address, region.read_only),
        "strides": region.strides,
        "stream": None,
    }
    return {**interface, "descr": dtype.descr} if dtype.names else interface
