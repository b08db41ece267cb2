"""Other libraries' arrays, held until the work that uses them has finished."""

from __future__ import annotations

import heapq

from saferes.backends.steps import Memory
from saferes.native.zeroed import Zeroed
from saferes.runtime.ordering.progress import Progress


class HeldArray(Zeroed):
    uses: list[tuple[Progress, int]]

    def __init__(self, keeper: object, memory: Memory, address: int, nbytes: int) -> None:
        self.keeper = keeper
        self.memory = memory  # To be freed at the end.
        self.address = address
        self.nbytes = nbytes


class HeldArrays(Zeroed):
    """Every method needs the session's lock."""

    count: int
    nbytes: int  # An array that is held several times counts once.
    _serial: int

    def __init__(self) -> None:
        self._waiting: dict[Progress, list[tuple[int, int, HeldArray]]] = {}  # Heaps, by tick.
        self._finished: list[HeldArray] = []
        self._times: dict[tuple[int, int], int] = {}

    def add(self, held: HeldArray, uses: list[tuple[Progress, int]]) -> None:
        key = (held.address, held.nbytes)
        times = self._times.get(key, 0)
        self._times[key] = times + 1
        self.count += 1
        if not times:
            self.nbytes += held.nbytes
        held.uses = uses
        self._file(held)

    def _file(self, held: HeldArray) -> None:
        """Under the next stream that it must wait for."""
        while held.uses:
            stream, tick = held.uses[-1]
            if tick > stream.finished:
                self._serial += 1
                heapq.heappush(self._waiting.setdefault(stream, []), (tick, self._serial, held))
                return
            held.uses.pop()
        self._finished.append(held)

    def take_finished(self) -> list[HeldArray]:
        """The caller drops them outside the lock, since their finalizers may call anything."""
        for stream, heap in list(self._waiting.items()):
            while heap and stream.reached(heap[0][0]):
                self._file(heapq.heappop(heap)[2])
            if not heap:
                del self._waiting[stream]
        finished, self._finished = self._finished, []
        for held in finished:
            key = (held.address, held.nbytes)
            times = self._times.pop(key, 1) - 1
            self.count -= 1
            if times:
                self._times[key] = times
            else:
                self.nbytes -= held.nbytes
        if not self._waiting:  # An interrupt may have left the counts wrong.
            self.count = self.nbytes = 0
            self._times.clear()
        return finished

    def oldest_use(self) -> tuple[Progress, int] | None:
        """None if only each stream's newest operation holds any: to wait would idle the device."""
        for stream, heap in self._waiting.items():
            if heap and heap[0][0] < max(heap)[0] and stream.can_tell(heap[0][0]):
                return stream, heap[0][0]
        return None
