"""`enqueue_copy` and the waits. A copy is a hot path, so its usual forms skip `Loan`."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from sys import _getframe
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
    event: Any = None
    wait_for = kwargs.get("wait_for")
    if type(queue) is CommandQueue and (wait_for is None or is_plain_wait_list(wait_for)):
        transfer = None
        if type(dest) is Buffer:
            if type(src) is np.ndarray and (not kwargs or _WRITE_OPTIONS.issuperset(kwargs)):
                transfer, buffer, host = _write, dest, src
            elif type(src) is Buffer and (not kwargs or _COPY_OPTIONS.issuperset(kwargs)):
                with LAUNCH_LOCK:
                    if dest._record.ended is None and src._record.ended is None:
                        event = _copy(queue, src, dest, **kwargs)
        elif type(src) is Buffer and type(dest) is np.ndarray and _READ_OPTIONS.issuperset(kwargs):
            transfer, buffer, host = _read, src, dest
        if transfer is not None:
            record = buffer._record
            record.pin()
            try:
                event = transfer(queue, buffer, host, **kwargs)
            finally:
                record.unpin()
    if event is None:
        with Loan(queue) as loan:
            event = pyopencl.enqueue_copy(
                loan.queue, loan(dest), loan(src), **lend_all(loan, kwargs)
            )

    book = count_event(event, _getframe(1))
    if type(event) is pyopencl.NannyEvent:
        if kwargs.get("is_blocking", True):
            _unpin_host(event)
            holds.reap(patience=1)
        else:
            # Its destructor would wait for the copy, and it pins the array until it is waited for.
            holds.add(holds.Hold((event,), event, _unpin_host, book))
    elif not kwargs.get("is_blocking", True):
        # A copy of shared memory, which keeps neither side alive.
        own_handle = pyopencl.Event.from_int_ptr(event.int_ptr)
        holds.add(holds.Hold((own_handle,), [dest, src], None, book))
    return event  # type: ignore[no-any-return]


def wait_for_events(events: Iterable[Any], /) -> None:
    """Wait for pyopencl's events and those of saferes sessions."""
    with Loan.for_setting(()) as loan:
        pyopencl.wait_for_events(list(map(loan, events)))
    books.tidy()
