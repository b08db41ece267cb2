"""`enqueue_copy` and the waits. A copy is a hot path, so its usual forms skip `CallArguments`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from sys import _getframe
from typing import Any, TypedDict, Unpack

import numpy as np
import pyopencl
from pyopencl import _cl

from saferes.cl._core import holds, ledgers
from saferes.cl._core.call_arguments import (
    CallArguments,
    QueueLike,
    WaitList,
    convert_all,
    is_plain_wait_list,
)
from saferes.cl._core.ledgers import count_event
from saferes.cl._core.memory import BUFFER_TYPES
from saferes.cl._core.owned import LAUNCH_LOCK

_write: Any = _cl._enqueue_write_buffer
_read: Any = _cl._enqueue_read_buffer
_copy: Any = _cl._enqueue_copy_buffer
_enqueue_copy: Any = pyopencl.enqueue_copy
_unpin_host = pyopencl.NannyEvent.wait
# The options that mean the same to these functions as to `pyopencl.enqueue_copy`.
_LINEAR_OPTIONS = {
    _write: frozenset({"dst_offset", "is_blocking", "wait_for"}),
    _read: frozenset({"src_offset", "is_blocking", "wait_for"}),
    _copy: frozenset({"src_offset", "dst_offset", "byte_count", "wait_for"}),
}


class CopyOptions(TypedDict, total=False):
    """The keywords of every form of `enqueue_copy`. pyopencl's hints miss those of rectangles."""

    is_blocking: bool
    wait_for: WaitList
    byte_count: int | None
    src_offset: int
    dst_offset: int
    dest_offset: int
    device_offset: int
    offset: int
    origin: Sequence[int]
    region: Sequence[int]
    pitches: Sequence[int] | None
    buffer_origin: Sequence[int]
    buffer_pitches: Sequence[int] | None
    host_origin: Sequence[int]
    host_pitches: Sequence[int] | None
    src_origin: Sequence[int]
    src_pitches: Sequence[int] | None
    dst_origin: Sequence[int]
    dst_pitches: Sequence[int] | None
    dest_origin: Sequence[int]


@functools.wraps(pyopencl.enqueue_copy)
def enqueue_copy(
    queue: QueueLike, dest: Any, src: Any, **kwargs: Unpack[CopyOptions]
) -> pyopencl.Event:
    event: pyopencl.Event | None = None
    function = None
    if hasattr(queue, "_sr_known_queue"):
        if type(dest) in BUFFER_TYPES:
            if type(src) is np.ndarray:
                function, buffer, host = _write, dest, src
            elif type(src) in BUFFER_TYPES and (not kwargs or _are_linear(_copy, kwargs)):
                with LAUNCH_LOCK:
                    if dest._record.ended is None and src._record.ended is None:
                        event = (
                            _copy(queue, src, dest, **kwargs) if kwargs else _copy(queue, src, dest)
                        )
                if event is not None:
                    count_event(event, _getframe(1))
                    return event
        elif type(src) in BUFFER_TYPES and type(dest) is np.ndarray:
            function, buffer, host = _read, src, dest
    is_blocking = kwargs.get("is_blocking", True)
    if function is not None:
        record = buffer._record
        record.pins += 1  # `MemoryRecord.pinned`, without the cost of passing arguments on.
        try:
            if record.ended is None:
                if len(kwargs) == ("is_blocking" in kwargs):
                    event = function(queue, buffer, host, 0, None, is_blocking)
                elif _are_linear(function, kwargs):
                    event = function(queue, buffer, host, **kwargs)
        finally:
            record.pins -= 1
            if record.ended is not None:
                record.dispose()
    if event is None:
        with CallArguments(queue) as arguments:
            event = _enqueue_copy(
                arguments.queue, arguments(dest), arguments(src), **convert_all(arguments, kwargs)
            )

    ledger = count_event(event, _getframe(1))
    if type(event) is pyopencl.NannyEvent:
        # It pins the host array until it is waited for, and waits in its destructor.
        if not is_blocking:
            holds.add(holds.Hold((event,), event, _unpin_host, ledger))
            return event
        _unpin_host(event)
        if holds.holds:
            holds.reap(patience=1)
    elif not is_blocking:
        # A copy of shared memory, which keeps neither side alive.
        own_handle = pyopencl.Event.from_int_ptr(event.int_ptr)
        holds.add(holds.Hold((own_handle,), [dest, src], None, ledger))
    return event


def _are_linear(function: object, options: CopyOptions) -> bool:
    return _LINEAR_OPTIONS[function].issuperset(options) and is_plain_wait_list(
        options.get("wait_for")
    )


def wait_for_events(events: Iterable[Any], /) -> None:
    """Wait for pyopencl's events and those of saferes sessions."""
    with CallArguments.for_setting(()) as arguments:
        pyopencl.wait_for_events(list(map(arguments, events)))
    ledgers.tidy()
