"""Sharing memory and queues with `pyopencl.array`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from ctypes import byref, c_void_p, sizeof
from typing import Any

import numpy as np
import pyopencl as cl

from saferes.backends.foreign import ForeignArray, Libraries
from saferes.backends.opencl.api import OpenCLApi, own_errors
from saferes.backends.opencl.memory import Objects
from saferes.backends.opencl.queue import OpenCLQueue
from saferes.backends.owned import Owned
from saferes.backends.steps import Memory, Queue, Span
from saferes.errors import ArgumentError
from saferes.structs import DeviceArray

_OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


class ArrayPeer:
    """pyopencl orders an array's uses by its queue, and by events that it shares with views."""

    def __init__(self, queue: Any, events: list[Any], array: Any = None) -> None:
        """With `array`, the queue is whichever that has at the time."""
        self._queue = queue
        self._array = array
        self.events = events
        self.followed: list[Any] = []

    @property
    def queue(self) -> Any:
        return self._queue if self._array is None else self._array.queue

    def __hash__(self) -> int:
        return id(self.events)

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, ArrayPeer) and other.events is self.events
        return is_alike and other.queue is self.queue  # type: ignore[attr-defined]

    def before(self, queue: OpenCLQueue) -> None:
        theirs, self.followed = self.queue, list(self.events)
        events = self.followed[:]
        for event in events:  # Another queue's wait does not submit it.
            # Once it is submitted its queue may be gone, and to ask for that can crash.
            is_queued = event.command_execution_status == cl.command_execution_status.QUEUED
            if is_queued and (source := event.command_queue) is not None:
                source.flush()
        if theirs is not None and theirs.int_ptr != queue.handle:
            events.append(cl.enqueue_marker(theirs))
            theirs.flush()
        if events:
            cl.enqueue_barrier(queue.lend(), wait_for=events)

    def after(self, queue: OpenCLQueue) -> None:
        theirs, ours, followed = self.queue, queue.mark().lend(), set(map(id, self.followed))
        if theirs is not None and theirs.int_ptr != queue.handle:
            cl.enqueue_barrier(theirs, wait_for=[ours])
        # Ours stands for those that it follows. To drop the event of a host copy would wait.
        kept = [e for e in self.events if id(e) not in followed or type(e) is not cl.Event]
        self.events[:], self.followed = [*kept, ours], []


class OpenCLLibraries(Libraries):
    def __init__(
        self,
        api: OpenCLApi,
        device: int,
        alignment: int,
        own: dict[OpenCLQueue, None],
        new_guest: Callable[[int, bool], OpenCLQueue],
    ) -> None:
        self._api = api
        self._device = device
        self._alignment = alignment
        self._own = own
        self._new_guest = new_guest
        self._guests: dict[int, OpenCLQueue] = {}

    def read(self, value: Any, array: ForeignArray) -> bool:
        arrays = sys.modules.get("pyopencl.array")
        if arrays is None or not isinstance(value, arrays.Array):
            if isinstance(value, DeviceArray):
                raise ArgumentError(
                    "its own session takes it as it is, and copy_from() brings it to a buffer of "
                    "another"
                )
            if isinstance(value, cl.Buffer):
                raise ArgumentError(
                    "a pyopencl.Buffer has no dtype; pass "
                    "pyopencl.array.Array(queue, shape, dtype, data=buffer)"
                )
            if hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray):
                raise ArgumentError(
                    "an OpenCL session takes arrays of pyopencl only; s.upload() what is in host "
                    'memory, and open the session with backend="cuda" for CUDA arrays'
                )
            return False
        self._describe(value, array)
        return True

    @own_errors()
    def _describe(self, value: Any, array: ForeignArray) -> None:
        if value.context.int_ptr != self._api.context:
            has_fit_queue = value.queue is not None and not value.queue.properties & _OUT_OF_ORDER
            raise ArgumentError(
                "it belongs to another OpenCL context; open the session with "
                f"gpu.session(borrow=array.{'queue' if has_fit_queue else 'context'})"
            )
        array.clear()
        array.dtype, array.address = value.dtype, 0
        array.set_layout(tuple(value.shape), tuple(value.strides))
        array.peer = ArrayPeer(value.queue, value.events, value if array.is_for_wrap else None)
        if value.queue is not None and not array.is_for_wrap and not self._unfit(value.queue):
            array.queue = self._queue_for(value.queue)
        if not array.nbytes:
            return
        data = value.base_data
        if hasattr(data, "svm_ptr"):
            array.memory = Memory(data.svm_ptr, value.offset + array.nbytes, Objects(None))
            array.address, array.keeper = data.svm_ptr + value.offset, data
        elif any(n > 1 and step < 0 for n, step in zip(value.shape, value.strides, strict=True)):
            raise ArgumentError("a buffer object cannot be read backwards; reverse the indices")
        else:
            self._place_in_buffer(data, value.offset, array)

    def _place_in_buffer(self, data: Any, offset: int, array: ForeignArray) -> None:
        array.read_only = bool(data.flags & cl.mem_flags.READ_ONLY)
        data, offset = in_parent(data, offset)
        array.origin = (data.int_ptr, offset)
        if array.is_for_wrap:
            owned = self._api.retain("MemObject", data.int_ptr)
            array.memory, array.address = Memory(0, data.size, Objects(owned, owned)), offset
            backing = c_void_p()
            question = (data.int_ptr, cl.mem_info.HOST_PTR, sizeof(backing), byref(backing), None)
            self._api.call("clGetMemObjectInfo", *question)
            array.memory.backing = backing.value or 0
        elif offset % self._alignment or (offset and data.offset):  # Or still a sub-buffer.
            array.memory, array.address, array.needs_copy = _lent(data, data.size), offset, True
        else:
            if offset:
                whole: Any = cl.Buffer.from_int_ptr(data.int_ptr)
                data = whole.get_sub_region(offset, array.nbytes)
            array.memory = _lent(data, array.nbytes)

    def origin_of(self, span: Span) -> tuple[int, int] | None:
        memory = span.memory
        whole = None if memory.handle is None else memory.handle.whole
        return (whole.slot[0], span.address - memory.address) if whole and whole.slot else None

    def queue_of(self, stream: Any) -> Queue | None:
        if not isinstance(stream, cl.CommandQueue):
            return None
        if problem := self._unfit(stream):
            raise ArgumentError(f"stream= cannot be that queue: {problem}")
        return self._queue_for(stream)

    def _unfit(self, queue: cl.CommandQueue) -> str:
        if queue.properties & _OUT_OF_ORDER:
            return "it is out of order; use one that is not"
        if queue.context.int_ptr != self._api.context or queue.device.int_ptr != self._device:
            return "it has another context or device; open the session with borrow=queue"
        return ""

    def _queue_for(self, theirs: cl.CommandQueue) -> OpenCLQueue:
        """A later queue gets the same handle only when the earlier one's work is over."""
        handle = theirs.int_ptr
        for queue in list(self._own):
            if queue.handle == handle:
                return queue
        has_clock = bool(theirs.properties & cl.command_queue_properties.PROFILING_ENABLE)
        guest = self._guests.get(handle)
        if guest is None or has_clock != (guest.clock is None):
            guest = self._guests[handle] = self._new_guest(handle, has_clock)
        return guest

    def forget(self, queue: Queue) -> None:
        if self._guests.get(queue.handle) is queue:
            self._guests.pop(queue.handle, None)


def in_parent(data: Any, offset: int) -> tuple[Any, int]:
    """The same place in a buffer object that is no sub-buffer. Those do not nest."""
    try:
        parent = data.associated_memobject
    except cl.LogicError:
        # Intel's runtime names a parent that it then calls invalid: one that its owner has let go
        # of, or the runtime's own over shared virtual memory. Of our exports we know better.
        whole, start = getattr(data, "_saferes_place", (data.int_ptr, 0))
        return cl.Buffer.from_int_ptr(whole), offset + start
    return (data, offset) if parent is None else (parent, offset + data.offset)


def _lent(data: Any, nbytes: int) -> Memory:
    """Over pyopencl's object, which it keeps."""
    whole = Owned("")
    whole.slot += [data.int_ptr, data]
    return Memory(0, nbytes, Objects(None, whole))
