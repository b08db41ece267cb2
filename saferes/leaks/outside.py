"""Growth that the ledger cannot see: in a driver, another library or the program's own data."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import itertools
import mmap
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from saferes.backends.cuda import usage
from saferes.errors import Error
from saferes.leaks.timeline import PARTS, Point, Timeline, rising_floor
from saferes.lifetime.record import PROCESS, Record

if sys.platform != "linux":
    with contextlib.suppress(ImportError):  # A child may run in an environment without it.
        import psutil

HOST = "this process's host memory"
OWN_DEVICE = "this process's device memory"

_LEAST_GAIN = 8 << 20  # Allocators wander by less than this.
_FLAT_GAIN = _LEAST_GAIN // 1000  # For each round.


@dataclass(frozen=True)
class Reading:
    """The ledger's totals beside the system's. None stands for unknown."""

    objects: int
    ledger_bytes: int  # Pending, cached and exported memory included.
    host_bytes: int | None
    own_device_bytes: int | None
    free_bytes: dict[str, int]  # By device. Other processes move these too.


@dataclass(frozen=True)
class OutsideGrowth:
    memory: str
    bytes_rate: float
    shared: bool  # Whether another process could be the cause.


def host_bytes() -> int | None:
    """The resident memory of this process."""
    if sys.platform != "linux":
        return int(psutil.Process().memory_info().rss) if "psutil" in globals() else None
    libc, opened, text = _libc(), list[int](), ctypes.create_string_buffer(128)
    # One C call that keeps the GIL. Else another thread could close the descriptor, as a daemon
    # does, and get its number for a file that would then be closed here.
    steps = itertools.chain(
        map(opened.append, map(libc.open, [b"/proc/self/statm"], [os.O_CLOEXEC])),
        map(libc.read, opened, [text], [ctypes.c_size_t(len(text) - 1)]),
        map(libc.close, opened),
    )
    collections.deque(steps, maxlen=0)
    return int(text.value.split()[1]) * mmap.PAGESIZE if text.value else None


@functools.cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)


def free_bytes(*, ask_sessions: bool = True) -> dict[str, int]:
    """The free memory of the sessions' devices, or else of this thread's CUDA context."""
    answers = []
    roots = list(PROCESS.children) if ask_sessions else []
    for tree in {root.tree for root in roots if root.ended is None}:
        with contextlib.suppress(Error):  # The program's own next call reports a failed device.
            answers.append(tree.free_device_bytes())
    return dict(filter(None, answers)) or dict(filter(None, [usage.free_bytes()]))


def _held_bytes(record: Record) -> int:
    try:
        return record.nbytes + sum(record.spare_bytes())
    except Error:  # A failed device, as in free_bytes.
        return record.nbytes


class Gauge:
    """Samples the ledger's totals and the memory of the process and its devices."""

    def __init__(self, *, for_charts: bool = False) -> None:
        self.timeline: Timeline[Reading] = Timeline()
        self._for_charts = for_charts
        self._nvml_bytes: int | None = None

    @property
    def is_flat(self) -> bool:
        """Whether no memory rose between the last two samples, but for a trickle on the host."""
        if len(self.timeline.points) < 2:
            return False
        (start, first), (end, last) = self.timeline.points[-2:]
        host_gain = (last.host_bytes or 0) - (first.host_bytes or 0)
        devices = [(reading.own_device_bytes, reading.free_bytes) for reading in (first, last)]
        return devices[0] == devices[1] and host_gain <= _FLAT_GAIN * (end - start)

    def sample(self, position: float, records: Sequence[Record], free: dict[str, int]) -> None:
        last = self.timeline.points[-1][1] if self.timeline.points else None
        # NVML is slow, so it is asked only when the free memory has moved, or is unknown.
        if free and last is not None and last.free_bytes == free:
            own = last.own_device_bytes
        elif free and last is None and not self._for_charts:
            own = None
        else:
            own = self._ask_nvml()
        host, objects = host_bytes(), len([record for record in records if record.kind])
        host = host and host - (self._nvml_bytes or 0)
        # Adding up the spare memory walks every cached block, and is only needed to explain a move.
        before = last and (last.host_bytes, last.own_device_bytes, last.free_bytes)
        if last is not None and before == (host, own, free) and not self._for_charts:
            held = last.ledger_bytes
        else:
            held = sum(map(_held_bytes, records))
        self.timeline.add(position, Reading(objects, held, host, own, free))

    def _ask_nvml(self) -> int | None:
        """Loading it takes host memory, and that step would make a leak seem to slow down."""
        if self._nvml_bytes is not None:
            return usage.own_bytes()
        before, own = host_bytes(), usage.own_bytes()
        self._nvml_bytes = (host_bytes() or 0) - (before or 0)
        return own

    def since(self, start: float) -> Gauge:
        """The later samples, as if the run had begun at `start`."""
        later = Gauge()
        later.timeline.points = [(at - start, r) for at, r in self.timeline.points if at >= start]
        return later

    def growing(self, shares: Sequence[float]) -> list[OutsideGrowth]:
        """The memory that grew steadily over those last `shares` of the run, the ledger flat."""
        found: dict[str, OutsideGrowth] = {}
        for window in self.timeline.windows(shares):
            for memory, read, shared in _series([reading for _, reading in window]):
                if memory not in found and (rate := _unexplained_rate(window, read)):
                    found[memory] = OutsideGrowth(memory, rate, shared)
        return list(found.values())


def _series(readings: list[Reading]) -> Iterator[tuple[str, Callable[[Reading], int | None], bool]]:
    yield HOST, lambda reading: reading.host_bytes, False
    own = [reading.own_device_bytes for reading in readings if reading.own_device_bytes is not None]
    if own:  # Until NVML was first asked, nothing had moved.
        yield OWN_DEVICE, lambda reading: reading.own_device_bytes or own[0], False
        return
    for label in {label for reading in readings for label in reading.free_bytes}:

        def used(reading: Reading, label: str = label) -> int | None:
            return -reading.free_bytes[label] if label in reading.free_bytes else None

        yield f"the memory in use on {label}", used, True


def _unexplained_rate(
    window: Sequence[Point[Reading]], read: Callable[[Reading], int | None]
) -> float:
    window = [point for point in window if read(point[1]) is not None]
    if len(window) <= PARTS:
        return 0.0
    (start, first), (end, last) = window[0], window[-1]
    if (read(last) or 0) - (read(first) or 0) < _LEAST_GAIN:
        return 0.0
    rate = rising_floor(window, lambda reading: read(reading) or 0)
    gain = rate * (end - start)
    ledger_grew = last.ledger_bytes - first.ledger_bytes > gain / 2 or rising_floor(
        window, lambda reading: reading.objects
    )
    return 0.0 if gain < _LEAST_GAIN or ledger_grew else rate
