"""One launch, as its arguments fill it in."""

from __future__ import annotations

from typing import Any

from saferes.backends.foreign import ForeignArray, Library
from saferes.backends.protocol import Peer
from saferes.backends.steps import Launch, Queue
from saferes.lifetime.record import Record
from saferes.runtime.host.elements import is_plain
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Progress
from saferes.runtime.ordering.usage import Ordered


class KernelCall(Operation):
    """One launch, with the memory that its arguments use."""

    launch: Launch
    stream: Progress
    variables: list[Any] | None  # Its params, each with the `Argument` that it is given to.
    guarded: list[Any] | None
    array: ForeignArray  # Where each argument from another library is read into.
    is_placed: bool  # Whether `stream` is final.
    postponed: list[Any] | None  # Arguments, with values that cannot be read before it is.
    lent: list[Any] | None  # Arrays in buffer objects, which `launch` keeps alive.
    _library: Library | None  # One whose current stream is seen to.
    _read_count: int
    _write_count: int
    _sizes: tuple[Any, ...] | None  # As they were given, if they cannot change.

    def keep_sizes(self, threads: Any, grid: Any, block: Any, shared: Any) -> None:
        is_fixed = is_plain(threads) and is_plain(grid) and is_plain(block) and is_plain(shared)
        self._sizes = (threads, grid, block, shared) if is_fixed else None

    def has_sizes(self, threads: Any, grid: Any, block: Any, shared: Any) -> bool:
        """Whether `launch` holds these very objects' sizes already."""
        last = self._sizes
        if last is None:
            return False
        return threads is last[0] and grid is last[1] and block is last[2] and shared is last[3]

    # The next launch writes over the lists of the last, which is much quicker than making them.

    def begin(self, kernel: Record) -> None:
        if self.needs is None or len(self.needs) != 1 or self.needs[0] is not kernel:
            self.needs = [kernel]
        if self.launch.reached:
            self.launch.reached = []
        self._read_count = self._write_count = self.launch.local_bytes = 0
        self._library = None

    def follow_library(self, state: SessionState, library: Library) -> None:
        if library is not self._library:
            self._library = library
            self.follow_queue(state, library.current_queue())

    def follow_queue(self, state: SessionState, queue: Queue) -> None:
        """Run there, or else in step with it."""
        if not self.is_placed:
            self.stream, self.is_placed = state.progress_for(queue), True
        elif queue is not self.stream.queue:
            self.add_peer(queue)

    def add_peer(self, peer: Peer) -> None:
        self.peers = {**(self.peers or {}), peer: None}

    def use(self, memory: Ordered, writing: bool) -> None:
        if writing:
            _put(self.writes, self._write_count, memory)
            self._write_count += 1
        else:
            _put(self.reads, self._read_count, memory)
            self._read_count += 1

    def reach(self, regions: list[Region]) -> None:
        """Memory that pointers in memory lead to."""
        for region in regions:
            region.require_live()
            self.use(region, True)
            if region.span_bytes:
                self.launch.reached.append(region.memory)

    def end(self) -> None:
        if len(self.reads) + len(self.writes) > self._read_count + self._write_count:
            del self.reads[self._read_count :], self.writes[self._write_count :]


def _put(uses: list[Ordered], position: int, memory: Ordered) -> None:
    if position < len(uses):
        uses[position] = memory
    else:
        uses.append(memory)
