"""Which records the handles of one space stand for, now and until lately."""

from __future__ import annotations

import bisect
import os
import threading
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from saferes.cuda.record import CudaRecord

REMEMBERED = 4096  # Freed handles per space.
LARGEST_SHARED_INT = 256  # Python has one object for each int up to this.

# Reentrant, because a finalizer may free something in the middle of a step.
lock: Any = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lock._at_fork_reinit)


class HandleTable:
    def __init__(self) -> None:
        self.live: dict[int, list[CudaRecord]] = {}
        self.gone: OrderedDict[int, CudaRecord] = OrderedDict()
        # The Python objects that stood for freed handles, by id. Drivers reuse the values.
        self._spellings: OrderedDict[int, tuple[object, CudaRecord]] = OrderedDict()
        self._starts: list[int] = []  # The keys of `live` and `gone`, if they are addresses.

    def add(self, record: CudaRecord) -> list[CudaRecord]:
        """Make `record` live, and give the live records that it shows to be out of date."""
        handle, kind = record.number, record.type
        with lock:
            if (kind.counted or kind.local) and handle in self.live:
                self.live[handle].append(record)
                return []
            displaced = self.live.pop(handle, [])
            self.gone.pop(handle, None)
            if kind.addressed:
                for start in self.overlapping(handle, max(record.size, 1)):
                    displaced += self.live.pop(start, ())
                    self.forget(start)
                bisect.insort(self._starts, handle)
            self.live[handle] = [record]
            return displaced

    def retire(self, record: CudaRecord) -> None:
        with lock:
            holders = self.live.get(record.number, [])
            if record not in holders:
                return
            holders.remove(record)
            if not holders:
                del self.live[record.number]
                self.gone[record.number] = record
                self.remember(record.spelling, record)
                if len(self.gone) > REMEMBERED:
                    self.forget(next(iter(self.gone)))

    def remember(self, spelling: object, record: CudaRecord) -> None:
        """Note that this very object stands for the freed `record`."""
        if spelling is not None and (type(spelling) is not int or spelling > LARGEST_SHARED_INT):
            with lock:
                self._spellings[id(spelling)] = (spelling, record)
                if len(self._spellings) > REMEMBERED:
                    self._spellings.popitem(last=False)

    def spelled(self, spelling: object) -> CudaRecord | None:
        """The freed record that this very object stood for."""
        entry = self._spellings.get(id(spelling))
        return entry[1] if entry is not None and not entry[1].slot else None

    def forget(self, handle: int) -> None:
        """Drop what is known of a handle that is not live."""
        with lock:
            self.gone.pop(handle, None)
            index = bisect.bisect_left(self._starts, handle)
            if handle not in self.live and self._starts[index : index + 1] == [handle]:
                del self._starts[index]

    def find(self, handle: int) -> CudaRecord | None:
        """The record, live or gone, that has this handle or contains this address."""
        with lock:
            record = self._at(handle)
            if record is None and (index := bisect.bisect(self._starts, handle)):
                record = self._at(self._starts[index - 1])
                if record is not None and handle >= record.number + record.size:
                    return None
            return record

    def overlapping(self, start: int, size: int) -> list[int]:
        """The handles of the records that share an address with this range."""
        with lock:
            first = self.find(start)
            low = bisect.bisect_left(self._starts, start if first is None else first.number)
            return self._starts[low : bisect.bisect_left(self._starts, start + size)]

    def _at(self, handle: int) -> CudaRecord | None:
        holders = self.live.get(handle)
        return holders[-1] if holders else self.gone.get(handle)
