"""Device memory mapped into NumPy arrays."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pyopencl
from numpy.typing import NDArray

from saferes.cl._core import books, holds, lanes
from saferes.cl._core.loan import Enqueue, Loan, Queue, lend_all, record_of
from saferes.cl._core.owned import Export, MemoryRecord, Owned, adopt
from saferes.cl._core.standin import StandIn
from saferes.errors import ReleasedError
from saferes.lifetime.release import release

P = ParamSpec("P")
R = TypeVar("R")


class MapRecord(MemoryRecord):
    unmapped = False

    def __init__(self, lane: lanes.Lane, memory: MemoryRecord | None, view: Any) -> None:
        super().__init__("map")
        self.lane: lanes.Lane | None = lane
        self.memory = memory
        self.view = weakref.ref(view)
        self.size: int = view.nbytes
        self.label = f"{self.size:,} bytes"
        if memory is not None and memory.host is not None:
            self.host, self.context = memory.host, memory.context
            lanes.fenced.add(self)

    def free(self, value: Any) -> None:
        if value is not None and not self.unmapped and self.lane is not None:
            view = self.view()
            if view is not None and self.ended_with_scope() and self._memory_ends_too():
                # No kernel will read it again, and unmapping would pull it from under the array.
                value._host = self.host
                Export(self.exported_bytes()).begin(view, self.book.scope)
            else:
                unmapped = value._unmap(self.lane.queue, None)
                self.unmapped = True
                holds.flush(self.lane.queue)
                self.hold([unmapped], unmapped, None)
        super().free(None)
        self.lane = self.memory = None

    def exported_bytes(self) -> int:
        return self.size

    def _memory_ends_too(self) -> bool:
        if self.memory is None:
            return False
        owner = self.memory.owner
        return self.memory.ended is not None or (owner is not None and owner.ended is not None)


class Mapping(Owned):
    _unmap: Callable[..., pyopencl.Event]

    def release(self, queue: Queue | None = None, wait_for: Any = None) -> Any:
        """Queue the unmapping and return its event. A second call does nothing, and gives None."""
        record = self._record
        lane = record.lane
        if record.ended is not None:
            return None
        with Loan(lane.queue if queue is None else queue) as loan:
            try:
                loan.pin(record)
            except ReleasedError:  # By another thread, just now.
                return None
            event = self._unmap(loan.queue, loan(wait_for))
            record.unmapped = True
            release(record)
        books.count_event(event, sys._getframe(1))
        return event

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.release()
        else:
            release(self._record, error)


class MemoryMap(Mapping, pyopencl.MemoryMap, metaclass=StandIn):
    def _unmap(self, queue: pyopencl.CommandQueue, wait_for: Any) -> pyopencl.Event:
        return pyopencl.MemoryMap.release(self, queue, wait_for)


def _mapping(function: Callable[Concatenate[Any, P], object], returns: type[R]) -> Enqueue[P, R]:
    @functools.wraps(function)
    def enqueue_map(queue: Queue, *args: Any, **kwargs: Any) -> Any:
        books.catch_up()
        source = args[0] if args else kwargs.get("buf", kwargs.get("img"))
        with Loan(queue) as loan:
            result: Any = function(loan.queue, *map(loan, args), **lend_all(loan, kwargs))
            array: np.ndarray[Any, Any] = result[0]
            record = MapRecord(lanes.lane_of(loan.queue), record_of(source), array)
            # The driver keeps mapped memory, so it must stay counted.
            adopt(array.base, MemoryMap, record).__dict__["_sr_parent"] = source
        books.count_event(result[1], sys._getframe(1))
        return result

    return enqueue_map


# pyopencl's annotation of the first leaves out the event.
enqueue_map_buffer = _mapping(pyopencl.enqueue_map_buffer, tuple[NDArray[Any], pyopencl.Event])
enqueue_map_image = _mapping(
    pyopencl.enqueue_map_image, tuple[NDArray[Any], pyopencl.Event, int, int]
)
