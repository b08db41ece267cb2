"""OpenCL command queues and markers."""

from __future__ import annotations

import sys
from ctypes import addressof, byref, c_int, c_uint64, c_void_p
from typing import Any

import pyopencl as cl

from saferes.backends.opencl.api import OpenCLApi, direct
from saferes.backends.opencl.images import image_commands
from saferes.backends.opencl.memory import Memories
from saferes.backends.owned import Owned, Spent
from saferes.backends.steps import Marker, Queue, Span
from saferes.backends.suspects import LaunchLog
from saferes.native.driver_function import DriverFunction
from saferes.native.raw_memory import Words, address_of

_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
# NVIDIA's driver fills over 4 GiB only in part. From a buffer object's 2**31st element on, it fills
# the wrong memory, and so it does in a copy with an image that far in. It reports success.
_LONGEST_STEP = 1 << 30

_fill_svm = direct("clEnqueueSVMMemFill")
_fill_buffer = direct("clEnqueueFillBuffer")
_copy_svm = direct("clEnqueueSVMMemcpy")
_mark = direct("clEnqueueMarkerWithWaitList")
_barrier = direct("clEnqueueBarrierWithWaitList")
_flush = direct("clFlush")
_ask_event = direct("clGetEventInfo")


def _check(api: OpenCLApi, function: DriverFunction, status: int) -> None:
    if status:
        raise api.error(function.name, status)


class OpenCLMarker(Marker):
    def __init__(self, api: OpenCLApi) -> None:
        self._api = api
        self.event = c_void_p()
        self._status = Words(1)

    def ask(self) -> bool:
        code = _ask_event.call(self.event.value, _STATUS, 4, self._status.address, 0)
        _check(self._api, _ask_event, code)
        status = self._status.get(0)
        if status >> 31:  # It is negative.
            raise self._api.error("a queued command", c_int(status).value)
        return status == 0

    def seconds_since(self, start: OpenCLMarker) -> float:
        return max(0, self._nanoseconds() - start._nanoseconds()) * 1e-9

    def _nanoseconds(self) -> int:
        end, what = c_uint64(), cl.profiling_info.END
        self._api.call("clGetEventProfilingInfo", self.event, what, 8, byref(end), None)
        return end.value

    def lend(self) -> cl.Event:
        return cl.Event.from_int_ptr(self.event.value or 0)


class OpenCLQueue(Queue):
    clock: OpenCLQueue | None  # Takes the times, if this queue has no profiling.

    def __init__(
        self,
        api: OpenCLApi,
        memories: Memories,
        handle: int,
        owned: Owned | None,
        spent: Spent,
        open_queues: dict[Any, None],
        uses_windows: bool,
    ) -> None:
        self._uses_windows = uses_windows  # Sub-buffers, for fills and for copies with images.
        self._open_queues = open_queues
        self._api = api
        self._memories = memories
        self._spent = spent
        self.owned = owned
        self.handle = handle
        self.log = LaunchLog(api.context)

    def fill(self, target: Span, pattern: bytes) -> None:
        queue, memory, data, width = self.handle, target.memory, address_of(pattern), len(pattern)
        start = target.address - memory.address
        end = start + target.nbytes
        while start < end:
            offset = start % _LONGEST_STEP
            address, nbytes = memory.address + start, min(_LONGEST_STEP - offset, end - start)
            if memory.address and not self._uses_windows:
                status = _fill_svm.call(queue, address, data, width, nbytes, 0, 0, 0)
                _check(self._api, _fill_svm, status)
            else:
                window = self._memories.window(memory, start, nbytes, _LONGEST_STEP)
                status = _fill_buffer.call(queue, window, data, width, offset, nbytes, 0, 0, 0)
                _check(self._api, _fill_buffer, status)
            start += nbytes

    def copy(self, target: Span, source: Span) -> None:
        start = 0
        while start < target.nbytes:
            nbytes = min(_LONGEST_STEP, target.nbytes - start)
            to, origin = target.address + start, source.address + start
            if target.memory.address and source.memory.address:
                self._copy_addresses(to, origin, nbytes)
            else:
                buffers = map(self._memories.whole, (source.memory, target.memory))
                offsets = (origin - source.memory.address, to - target.memory.address)
                self._enqueue("clEnqueueCopyBuffer", *buffers, *offsets, nbytes)
            start += nbytes

    def write(self, target: Span, host_address: int) -> None:
        if target.memory.address:
            self._copy_addresses(target.address, host_address, target.nbytes)
        else:
            self._copy_host("clEnqueueWriteBuffer", target, host_address)

    def read(self, source: Span, host_address: int) -> None:
        if source.memory.address:
            self._copy_addresses(host_address, source.address, source.nbytes)
        else:
            self._copy_host("clEnqueueReadBuffer", source, host_address)

    def copy_image(self, target: Span | int, source: Span | int) -> None:
        most = _LONGEST_STEP if self._uses_windows else sys.maxsize  # A window would crash PoCL.
        for command in image_commands(self._memories, target, source, most):
            self._enqueue(*command)

    def _copy_addresses(self, target: int, source: int, nbytes: int) -> None:
        status = _copy_svm.call(self.handle, 0, target, source, nbytes, 0, 0, 0)
        _check(self._api, _copy_svm, status)

    def _copy_host(self, name: str, span: Span, host: int) -> None:
        self._enqueue(name, self._memories.whole(span.memory), 0, span.address, span.nbytes, host)

    def _enqueue(self, name: str, *arguments: Any) -> None:
        self._api.call(name, self.handle, *arguments, 0, None, None)

    def mark(self, timed: bool = False) -> OpenCLMarker:
        if timed and self.clock is not None:
            self.clock.wait_for(self.mark())
            timing = self.clock.mark()
            self.wait_for(timing)
            return timing
        api = self._api
        while (owned := self._spent.take()) is not None:
            api.objects.free(owned)
        owned, marker = api.objects.new("clReleaseEvent"), OpenCLMarker(api)
        owned.slot.append(marker.event)
        self._spent.expect(owned, marker)
        _check(api, _mark, _mark.call(self.handle, 0, 0, addressof(marker.event)))
        # Polling an event does not submit its queue, and neither does another queue's wait.
        _check(api, _flush, _flush.call(self.handle))
        marker.enter_in(self.log)
        return marker

    def wait_for(self, marker: Any) -> None:
        _check(self._api, _barrier, _barrier.call(self.handle, 1, addressof(marker.event), 0))

    def lend(self) -> cl.CommandQueue:
        return cl.CommandQueue.from_int_ptr(self.handle)

    def close(self) -> None:
        self._open_queues.pop(self, None)
        if self.owned is not None:
            self._api.objects.free(self.owned)
