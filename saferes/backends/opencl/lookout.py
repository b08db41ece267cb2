"""Noticing work of `pyopencl.array` that a recording would leave out."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from saferes.backends.opencl.interop import in_parent
from saferes.backends.protocol import Watched
from saferes.backends.touches import Touches

_NO_WRITES = (cl.command_type.MARKER, cl.command_type.READ_BUFFER)

_lock = threading.RLock()
_listeners: dict[Touches, int] = {}  # With their threads.
_originals: dict[type, Callable[..., None]] = {}


class OpenCLLookout:
    """Whatever writes to an array calls its `add_event`, which is wrapped while anyone records."""

    advice = "Do that work before s.graph() or between replays, or write it as a kernel."

    def __init__(self) -> None:
        self._touches = Touches()

    def begin(self) -> None:
        arrays = sys.modules.get("pyopencl.array")
        base: Any = getattr(arrays, "Array", None)
        if base is None:
            return
        with _lock:
            _listeners[self._touches] = threading.get_ident()
            # The drop-in's class has methods of its own.
            for cls in {each for leaf in (base, *base.__subclasses__()) for each in leaf.__mro__}:
                if "add_event" in vars(cls) and cls not in _originals:
                    _originals[cls] = cls.add_event
                    cls.add_event = _telling(cls.add_event)

    def watch(self, watched: Watched) -> None:
        self._touches.watch(watched)

    def finish(self) -> Watched | None:
        found = self._touches.first_found()
        self._stop()
        return found

    def abandon(self, error: BaseException) -> None:
        self._stop()

    def _stop(self) -> None:
        with _lock:
            _listeners.pop(self._touches, None)
            for cls, original in () if _listeners else list(_originals.items()):
                cls.add_event = original  # type: ignore[attr-defined]
                del _originals[cls]
        self._touches.clear()


def _telling(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def add_event(array: Any, evt: Any) -> None:
        for touches, thread in list(_listeners.items()):
            if thread == threading.get_ident() and array.size and _may_write(array, evt):
                _note(array, touches)
        original(array, evt)

    return add_event


def _may_write(array: Any, event: Any) -> bool:
    """In shared virtual memory, a copy to the host looks like one from it."""
    is_host_copy = hasattr(array.base_data, "svm_ptr") and isinstance(event, cl.NannyEvent)
    return event.command_type not in _NO_WRITES and not is_host_copy


def _note(array: Any, touches: Touches) -> None:
    data, start = array.base_data, array.offset
    if hasattr(data, "svm_ptr"):
        buffer, start = 0, start + data.svm_ptr
    else:
        data, start = in_parent(data, start)
        buffer = data.int_ptr
    reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
    low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    touches.add((buffer, start + low, start + high + array.dtype.itemsize), array)
