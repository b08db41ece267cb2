"""`enqueue_copy` and the waits. A copy is a hot path, so its usual forms skip `Loan`."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from sys import _getframe
from types import FrameType
from typing import Any

import numpy as np
import pyopencl
from pyopencl import _cl

from saferes.cl._core import books, holds
from saferes.cl._core.books import count_event
from saferes.cl._core.loan import Loan, Queue, is_plain_wait_list, lend_all
from saferes.cl._core.memory import Buffer
from saferes.cl._core.owned import LAUNCH_LOCK
from saferes.cl._core.queues import CommandQueue

_write: Any = _cl._enqueue_write_buffer
_read: Any = _cl._enqueue_read_buffer
_copy: Any = _cl._enqueue_copy_buffer
_WRITE_OPTIONS = frozenset({"dst_offset", "is_blocking", "wait_for"})
_READ_OPTIONS = frozenset({"src_offset", "is_blocking", "wait_for"})
_COPY_OPTIONS = frozenset({"src_offset", "dst_offset", "byte_count", "wait_for"})
_unpin_host = pyopencl.NannyEvent.wait


@functools.wraps(pyopencl.enqueue_copy)
def enqueue_copy(queue: Queue, dest: Any, src: Any, **kwargs: Any) -> pyopencl.Event:
    event: pyopencl.Event
    if type(queue) is CommandQueue and (not kwargs or _are_linear(dest, src, kwargs)):
        to_buffer, from_buffer = type(dest) is Buffer, type(src) is Buffer
        if to_buffer and from_buffer:
            with LAUNCH_LOCK:
                live = dest._record.ended is None and src._record.ended is None
                if live:
                    event = _copy(queue, src, dest, **kwargs) if kwargs else _copy(queue, src, dest)
            if live:
                count_event(event, _getframe(1))
                return event
        elif to_buffer and type(src) is np.ndarray:
            return _transfer(_write, queue, dest, src, kwargs, _getframe(1))
        elif from_buffer and type(dest) is np.ndarray:
            return _transfer(_read, queue, src, dest, kwargs, _getframe(1))

    with Loan(queue) as loan:
        event = pyopencl.enqueue_copy(loan.queue, loan(dest), loan(src), **lend_all(loan, kwargs))
    book = count_event(event, _getframe(1))
    if type(event) is pyopencl.NannyEvent:
        _manage_host(event, book, kwargs.get("is_blocking", True))
    elif not kwargs.get("is_blocking", True):
        # A copy of shared memory, which keeps neither side alive.
        own_handle = pyopencl.Event.from_int_ptr(event.int_ptr)
        holds.add(holds.Hold((own_handle,), [dest, src], None, book))
    return event


def _are_linear(dest: object, src: object, options: dict[str, Any]) -> bool:
    """Whether the options mean the same to pyopencl's function for one plain run of bytes."""
    if type(dest) is not Buffer:
        known = _READ_OPTIONS
    else:
        known = _COPY_OPTIONS if type(src) is Buffer else _WRITE_OPTIONS
    wait_for = options.get("wait_for")
    return known.issuperset(options) and (wait_for is None or is_plain_wait_list(wait_for))


def _transfer(
    function: Any, queue: Any, buffer: Any, host: Any, options: dict[str, Any], caller: FrameType
) -> pyopencl.Event:
    record = buffer._record
    record.pin()
    try:
        event: pyopencl.Event = function(queue, buffer, host, **options)
    finally:
        record.unpin()
    _manage_host(event, count_event(event, caller), options.get("is_blocking", True))
    return event


def _manage_host(event: Any, book: books.Book, is_blocking: bool) -> None:
    """The event pins the host array until it is waited for, and waits in its destructor."""
    if not is_blocking:
        holds.add(holds.Hold((event,), event, _unpin_host, book))
        return
    _unpin_host(event)
    if holds.holds:
        holds.reap(patience=1)


def wait_for_events(events: Iterable[Any], /) -> None:
    """Wait for pyopencl's events and those of saferes sessions."""
    with Loan.for_setting(()) as loan:
        pyopencl.wait_for_events(list(map(loan, events)))
    books.tidy()
