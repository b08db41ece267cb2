"""OpenCL allocations: shared virtual memory where the device has it, else buffer objects."""

from __future__ import annotations

import contextlib
from bisect import bisect_left, insort
from collections.abc import Iterator
from contextlib import AbstractContextManager
from ctypes import byref, c_int, c_size_t
from typing import Any

import pyopencl as cl

from saferes.backends.opencl.api import NO_ROOM, OpenCLApi, function
from saferes.backends.owned import Owned
from saferes.backends.steps import Memory, Span
from saferes.errors import DeviceError, UnsupportedError

_MAX_SUB_BUFFERS = 256  # For each allocation.
_REGION = 0x1220  # CL_BUFFER_CREATE_TYPE_REGION


class Objects:
    """The driver objects behind one `Memory`."""

    def __init__(self, main: Owned | None, whole: Owned | None = None) -> None:
        self.main = main
        self.whole = whole  # A buffer object. Over shared virtual memory it is made on demand.
        self.parts: dict[tuple[int, int], Owned] = {}
        self.mapping: Owned | None = None


class _Mapping:
    """A buffer's host address, made and given up within one C call each."""

    def __init__(self, api: OpenCLApi, queue: int, buffer: int) -> None:
        self._api = api
        self._subject = ([queue], [buffer])
        self._slot: list[int] = []

    def open(self, nbytes: int) -> int:
        status, access = c_int(), cl.map_flags.READ | cl.map_flags.WRITE
        rest = [[value] for value in (1, access, 0, nbytes, 0, None, None, byref(status))]
        self._slot.extend(filter(None, map(function("clEnqueueMapBuffer"), *self._subject, *rest)))
        if status.value:
            raise self._api.error("clEnqueueMapBuffer", status.value)
        return self._slot[0]

    def close(self) -> None:
        held, address = self._slot[:], map(list.pop, filter(None, (self._slot,)))
        unmap = function("clEnqueueUnmapMemObject")
        if code := sum(map(unmap, *self._subject, address, [0], [None], [None])):
            self._slot += held
            raise self._api.error("clEnqueueUnmapMemObject", code)
        self._api.call("clFinish", *self._subject[0])


class Memories:
    def __init__(self, api: OpenCLApi, svm: bool, alignment: int, service_queue: int) -> None:
        self._api = api
        self.svm = svm
        self._alignment = alignment
        self._service_queue = service_queue  # Always idle, so blocking calls return at once.
        self._shared: list[tuple[int, int]] = []  # The start and size of each SVM allocation.

    def allocate(self, nbytes: int) -> Memory | None:
        api, flags = self._api, cl.mem_flags.READ_WRITE
        if self.svm:
            owned = api.allocate("clSVMAlloc", "clSVMFree", api.context, flags, nbytes, 0)
            if not owned:
                return None
            insort(self._shared, (owned.slot[0], nbytes))
            return Memory(owned.slot[0], nbytes, Objects(owned))
        owned = self._buffer(flags, nbytes)
        return Memory(0, nbytes, Objects(owned, owned)) if owned else None

    def allocate_pinned(self, nbytes: int) -> Memory | None:
        owned = self._buffer(cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        if owned is None:
            return None
        memory = Memory(0, nbytes, Objects(owned))
        mapping = _Mapping(self._api, self._service_queue, owned.slot[0])
        memory.handle.mapping = self._api.objects.new("close")
        memory.handle.mapping.slot.append(mapping)
        try:
            memory.address = mapping.open(nbytes)
        except DeviceError as error:
            self.free(memory)
            if error.code in NO_ROOM:  # A driver may allocate only at the first use.
                return None
            raise
        return memory

    def _buffer(self, flags: int, nbytes: int) -> Owned | None:
        api = self._api
        return api.allocate(
            "clCreateBuffer", "clReleaseMemObject", api.context, flags, nbytes, None
        )

    def holds(self, address: int) -> bool:
        index = bisect_left(self._shared, (address + 1,))
        return any(address < start + size for start, size in self._shared[index - 1 : index])

    def free(self, memory: Memory) -> None:
        objects: Objects = memory.handle
        index = bisect_left(self._shared, key := (memory.address, memory.nbytes))
        if objects.main is not None and self._shared[index : index + 1] == [key]:
            del self._shared[index]
        for owned in (objects.mapping, *objects.parts.values(), objects.whole, objects.main):
            if owned is not None:
                self._api.objects.free(owned)

    def whole(self, memory: Memory) -> int:
        """A buffer object over all of `memory`."""
        objects: Objects = memory.handle
        if objects.whole is None:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
            arguments = (self._api.context, flags, memory.nbytes, memory.address)
            objects.whole = self._api.create("clCreateBuffer", "clReleaseMemObject", *arguments)
        handle: int = objects.whole.slot[0]
        return handle

    def exact(self, place: Span) -> int:
        """A buffer object over just `place`. It lasts until many more have been asked for."""
        memory = place.memory
        offset = place.address - memory.address
        if place.nbytes == memory.nbytes:
            return self.whole(memory)
        parts: dict[tuple[int, int], Owned] = memory.handle.parts
        key = (offset, place.nbytes)
        owned = parts.pop(key, None)
        if owned is None:
            if offset % self._alignment:
                raise UnsupportedError(
                    f"this view starts at byte {offset} of its allocation, and an OpenCL buffer "
                    f"object on this device must start at a multiple of {self._alignment}; pass "
                    "the whole buffer and an offset, or copy_from() the view into a new buffer"
                )
            arguments = (self.whole(memory), 0, _REGION, (c_size_t * 2)(*key))
            owned = self._api.create("clCreateSubBuffer", "clReleaseMemObject", *arguments)
            if len(parts) >= _MAX_SUB_BUFFERS:
                self._api.objects.free(parts.pop(next(iter(parts))))
        parts[key] = owned
        handle: int = owned.slot[0]
        return handle

    def window(self, memory: Memory, start: int, nbytes: int, step: int) -> int:
        """A buffer object in which those bytes of `memory` start at `start % step`."""
        if memory.nbytes <= step:
            return self.whole(memory)
        offset = start % step
        length = min(max(step, offset + nbytes), memory.nbytes - start + offset)
        return self.exact(Span(memory, memory.address + start - offset, length))

    def lend(self, place: Span) -> AbstractContextManager[Any]:
        # None is as in pyopencl.array: OpenCL has no empty buffers.
        return lent(self.exact(place)) if place.nbytes else contextlib.nullcontext()


@contextlib.contextmanager
def lent(handle: int) -> Iterator[Any]:
    """A `pyopencl.Buffer` or a `pyopencl.Image`, whichever that is."""
    raw: Any = cl.Buffer.from_int_ptr(handle)
    try:
        yield raw
    finally:
        with contextlib.suppress(cl.LogicError):  # The borrower released it.
            raw.release()
