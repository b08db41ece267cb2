"""CUDA streams and markers, and the driver calls that queue work."""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver

from saferes.backends.cuda.api import RELAXED_CAPTURE, CudaApi, address_of_call, ask
from saferes.backends.cuda.images import copy_parameters
from saferes.backends.cuda.status import NOT_READY
from saferes.backends.owned import Owned, Spent
from saferes.backends.steps import Marker, Queue, Span
from saferes.backends.suspects import LaunchLog
from saferes.native.driver_function import DriverFunction
from saferes.native.raw_memory import Words, address_of
from saferes.native.zeroed import Zeroed

_LEGACY_STREAM = 1  # Or 0.
_DISABLE_TIMING = 2
_CONTEXT_EVENTS = 12050


def _look_up(name: str, brief: bool = False, version: int = 12000) -> DriverFunction:
    return DriverFunction(name, address_of_call(name, version), 6, brief)


class CudaCalls(Zeroed):
    """The calls that loops make, without the binding's cost. The context is current during each."""

    allocated: CudaMarker | None  # All work on our memory must follow it.
    record_context: DriverFunction | None  # Since CUDA 12.5.
    context_wait: DriverFunction | None
    # Whoever needs one of these takes it, so no two threads share it.
    _current: Words | None  # For `call`.
    _answers: Words | None  # For the questions that go through `call`.

    def __init__(self, api: CudaApi) -> None:
        self.api = api
        self.context = int(api.context)
        self._get_context = _look_up("cuCtxGetCurrent", brief=True)
        self._set_context = _look_up("cuCtxSetCurrent")
        self.launch = _look_up("cuLaunchKernelEx")
        self.launch_graph = _look_up("cuGraphLaunch")
        self.copy = _look_up("cuMemcpyAsync")
        self.copy_box = _look_up("cuMemcpy3DAsync")
        self.write = _look_up("cuMemcpyHtoDAsync")
        self.read = _look_up("cuMemcpyDtoHAsync")
        self.fills = {width: _look_up(f"cuMemsetD{8 * width}Async") for width in (1, 2, 4)}
        self.record_event = _look_up("cuEventRecord")
        self.query_event = _look_up("cuEventQuery")
        self.wait_for_event = _look_up("cuStreamWaitEvent")
        if ask("cuDriverGetVersion") >= _CONTEXT_EVENTS:
            self.record_context = _look_up("cuCtxRecordEvent", version=_CONTEXT_EVENTS)
            self.context_wait = _look_up("cuCtxWaitEvent", version=_CONTEXT_EVENTS)
        self._swap_mode = _look_up("cuThreadExchangeStreamCaptureMode", brief=True)
        self._ask_capture = _look_up("cuStreamGetCaptureInfo", brief=True)
        self._ask_identity = _look_up("cuStreamGetId", brief=True)
        self._spent = (Spent(), Spent())  # Untimed events, and timed ones.

    def call(self, function: DriverFunction, a: int, b: int, c: int, d: int) -> bool:
        """False if the driver says "not ready"."""
        current, self._current = self._current, None
        if current is None:
            current = Words(1)
        current.set(0, 0)
        status = self._get_context.call(current.address, 0, 0, 0, 0, 0)
        theirs = current.get(0)
        self._current = current
        try:
            if not status and theirs != self.context:
                status = self._set_context.call(self.context, 0, 0, 0, 0, 0)
            if not status:
                status = function.call(a, b, c, d, 0, 0)
        finally:
            if theirs != self.context:  # Setting, unlike popping, is right wherever Ctrl-C came.
                self._set_context.call(theirs, 0, 0, 0, 0, 0)
        if status and status != NOT_READY:
            raise self.api.error(function.name, status)
        return not status

    def is_done(self, event: int) -> bool:
        mode = self._take_answers()
        mode.set(0, RELAXED_CAPTURE)
        try:
            self._swap_mode.call(mode.address, 0, 0, 0, 0, 0)
            return self.call(self.query_event, event, 0, 0, 0)
        finally:
            if mode.get(0) != RELAXED_CAPTURE:
                self._swap_mode.call(mode.address, 0, 0, 0, 0, 0)
            self._answers = mode

    def capture_id(self, stream: int) -> int:
        if stream <= _LEGACY_STREAM:
            return 0
        answers = self._take_answers()
        self.call(self._ask_capture, stream, answers.address, answers.address + 8, 0)
        capture = answers.get(1) or 1 if answers.get(0) else 0  # A broken one may have no id.
        self._answers = answers
        return capture

    def identity(self, stream: int) -> int:
        """Unlike its handle, no later stream gets it. To ask breaks a capture of that stream."""
        answers = self._take_answers()
        self.call(self._ask_identity, stream, answers.address, 0, 0)
        identity = answers.get(0)
        self._answers = answers
        return identity

    def _take_answers(self) -> Words:
        answers, self._answers = self._answers, None
        if answers is None:
            return Words(2)
        answers.set(0, 0)
        answers.set(1, 0)
        return answers

    def new_marker(self, timed: bool = False) -> CudaMarker:
        """It reuses the event of a marker that nothing refers to any more."""
        spent = self._spent[timed]
        owned = spent.take()
        if owned is None:
            flags = 0 if timed else _DISABLE_TIMING
            owned = self.api.create("cuEventCreate", "cuEventDestroy", flags)
            owned.address = int(owned.slot[0][1])
        marker = CudaMarker.__new__(CudaMarker)
        marker.calls, marker.event = self, owned.address
        spent.expect(owned, marker)
        return marker


class CudaMarker(Marker):
    calls: CudaCalls
    event: int

    def ask(self) -> bool:
        return self.calls.is_done(self.event)

    def seconds_since(self, start: CudaMarker) -> float:
        return float(self.calls.api.call("cuEventElapsedTime", start.lend(), self.lend())) * 1e-3

    def lend(self) -> Any:
        return driver.CUevent(self.event)


class CudaQueue(Queue):
    identity: int  # Of a guest, once it is known.
    is_vetted: bool  # Whether its library was asked if it may go.
    _caught_up: CudaMarker | None

    def __init__(
        self, calls: CudaCalls, handle: int, owned: Owned | None, open_queues: dict[Any, None]
    ) -> None:
        self._open_queues = open_queues
        self._calls = calls
        self.owned = owned
        self.handle = handle
        self.log = LaunchLog(calls.context)

    def capture_id(self) -> int:
        return self._calls.capture_id(self.handle) if self.may_be_captured else 0

    def catch_up(self) -> None:
        allocated = self._calls.allocated
        if allocated is not self._caught_up:
            self.wait_for(allocated)
            self._caught_up = allocated

    def copy(self, target: Span, source: Span) -> None:
        calls = self._calls
        calls.call(calls.copy, target.address, source.address, target.nbytes, self.handle)

    def fill(self, target: Span, pattern: bytes) -> None:
        calls, width = self._calls, len(pattern)
        value = int.from_bytes(pattern, "little")
        calls.call(calls.fills[width], target.address, value, target.nbytes // width, self.handle)

    def write(self, target: Span, host_address: int) -> None:
        calls = self._calls
        calls.call(calls.write, target.address, host_address, target.nbytes, self.handle)

    def read(self, source: Span, host_address: int) -> None:
        calls = self._calls
        calls.call(calls.read, host_address, source.address, source.nbytes, self.handle)

    def copy_image(self, target: Span | int, source: Span | int) -> None:
        calls, parameters = self._calls, copy_parameters(target, source)
        calls.call(calls.copy_box, address_of(parameters), self.handle, 0, 0)

    def launch_graph(self, executable: int, label: str) -> None:
        calls = self._calls
        self.log.note(label)
        calls.call(calls.launch_graph, executable, self.handle, 0, 0)

    def mark(self, timed: bool = False) -> CudaMarker:
        calls = self._calls
        marker = calls.new_marker(timed)
        calls.call(calls.record_event, marker.event, self.handle, 0, 0)
        marker.enter_in(self.log)
        return marker

    def wait_for(self, marker: Any) -> None:
        calls, ours = self._calls, marker
        calls.call(calls.wait_for_event, self.handle, ours.event, 0, 0)

    def lend(self) -> Any:
        self.may_be_captured = True
        return driver.CUstream(self.handle)

    def close(self) -> None:
        self._open_queues.pop(self, None)
        if self.owned is not None:
            self._calls.api.objects.free(self.owned)
