"""Checked CUDA driver calls in one context, which is current only while they run."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver

from saferes.backends.cuda.status import CONTEXT_UNUSABLE, NOT_READY
from saferes.backends.owned import Owned, Registry
from saferes.backends.suspects import suspects_in
from saferes.errors import DeviceError

# In this mode a thread's queries, allocations and waits do not break a capture of another stream.
RELAXED_CAPTURE = 2
_NEEDS_NO_CONTEXT = ("cuDevicePrimaryCtxRelease",)


def status_name(code: int) -> str:
    try:
        return str(driver.CUresult(code).name)
    except ValueError:
        return "an unknown status"


def ask(name: str, *arguments: Any) -> Any:
    """The result of a call that needs no context."""
    status, *results = getattr(driver, name)(*arguments)
    if status:
        raise DeviceError(f"{name} failed with {status_name(status)}", name, int(status))
    return results[0] if results else None


def device_attribute(name: str, ordinal: int) -> int:
    attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(ask("cuDeviceGetAttribute", attribute, ordinal))


def address_of_call(name: str, version: int = 12000) -> int:
    legacy_stream = 1
    return int(ask("cuGetProcAddress", name.encode(), version, legacy_stream))


@functools.cache
def _swap_capture_mode() -> Callable[[Any], int]:
    """Some releases of the binding cannot pass a mode in."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int))
    return prototype(address_of_call("cuThreadExchangeStreamCaptureMode"))


class CudaApi:
    def __init__(self) -> None:
        self.context: Any = None
        self.service_stream: Any = None  # Only allocations and frees are ordered on it.
        self.lost = False
        self.objects = Registry(self._destroy)

    def error(self, name: str, status: int) -> DeviceError:
        code = int(status)
        message = f"{name} failed with {status_name(code)} ({code})"
        if code in CONTEXT_UNUSABLE:
            self.lost = True
            message += suspects_in(int(self.context or 0))
            message += (
                "\nCUDA cannot go on in this process. Any unfinished kernel may have faulted, "
                "another library's too. SAFERES_DEBUG=1 finds which of ours, and "
                "compute-sanitizer with SAFERES_EXACT=1 finds the line."
            )
        return DeviceError(message, name, code)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        pushed: list[tuple[int]] = []
        swap, mode = _swap_capture_mode(), ctypes.c_int(RELAXED_CAPTURE)
        try:
            self._push(pushed)
            swap(mode)
            yield
        finally:
            try:
                if mode.value != RELAXED_CAPTURE:
                    swap(mode)
            finally:
                if pushed and not pushed[0][0]:
                    self._check_pop(driver.cuCtxPopCurrent()[0])

    def _push(self, pushed: list[tuple[int]]) -> None:
        """The status lands in `pushed` within the C call, so Ctrl-C cannot skip the pop."""
        pushed.extend(map(driver.cuCtxPushCurrent, (self.context,)))
        if pushed[0][0]:
            raise self.error("cuCtxPushCurrent", pushed[0][0])

    def _check_pop(self, status: int) -> None:
        if status and not self.lost:
            raise self.error("cuCtxPopCurrent", status)

    def attempt(self, name: str, *arguments: Any) -> tuple[Any, ...]:
        """The binding's tuple, whatever its status."""
        with self.entered():
            results: tuple[Any, ...] = getattr(driver, name)(*arguments)
        return results

    def call(self, name: str, *arguments: Any) -> Any:
        results = self.attempt(name, *arguments)
        if results[0]:
            raise self.error(name, results[0])
        return results[1] if len(results) == 2 else results[1:]

    def is_idle(self, stream: Any) -> bool:
        (status,) = self.attempt("cuStreamQuery", stream)
        if status and status != NOT_READY:
            raise self.error("cuStreamQuery", status)
        return not status

    def create(self, name: str, destroy: str, *arguments: Any) -> Owned:
        """Its handle is `slot[0][1]`."""
        owned = self.objects.new(destroy)
        with self.entered():
            owned.slot.extend(itertools.starmap(getattr(driver, name), [arguments]))
        if status := owned.slot[0][0]:
            self.objects.free(owned)
            raise self.error(name, status)
        return owned

    def retain_primary(self, device: Any) -> Owned:
        owned = self.objects.new("cuDevicePrimaryCtxRelease")
        results, kept = itertools.tee(map(driver.cuDevicePrimaryCtxRetain, [device]))
        owned.slot.extend(zip(map(operator.itemgetter(0), kept), [device], strict=True))
        status, self.context = next(results)
        if status:
            raise self.error("cuDevicePrimaryCtxRetain", status)
        return owned

    def _destroy(self, owned: Owned) -> None:
        held, name = owned.slot[:], owned.destroy
        if not held or held[0][0]:
            return
        # Lazy, so that the slot is emptied within the C call that frees its handle.
        handles = map(operator.itemgetter(1), map(list.pop, filter(None, (owned.slot,))))
        more = [[self.service_stream]] if name == "cuMemFreeAsync" else []
        calls = map(getattr(driver, name), handles, *more)
        if self.lost and name not in _NEEDS_NO_CONTEXT:
            owned.slot.clear()
            return
        with contextlib.nullcontext() if name in _NEEDS_NO_CONTEXT else self.entered():
            statuses = list(calls)
        if statuses and statuses[0][0] and not self.lost:
            owned.slot += held
            raise self.error(name, statuses[0][0])
