"""Device work as data, and the queues that run it. Each backend subclasses what it must."""

from __future__ import annotations

from typing import Any

from saferes.backends.suspects import LaunchLog
from saferes.errors import UnsupportedError
from saferes.native.raw_memory import ArgumentBlock
from saferes.native.zeroed import Zeroed
from saferes.source.signature import Signature

_LOCAL_ALIGNMENT = 16


class Memory(Zeroed):
    """One allocation. `address` is 0 where the device has no addresses."""

    backing: int  # The host memory that a user's buffer object lies in. It may be misaligned.

    def __init__(self, address: int, nbytes: int, handle: Any = None) -> None:
        self.address = address
        self.nbytes = nbytes
        self.handle = handle


class Span(Zeroed):
    """A range of an allocation. `address` is the allocation's address plus the offset."""

    def __init__(self, memory: Memory, address: int, nbytes: int) -> None:
        self.memory = memory
        self.address = address
        self.nbytes = nbytes

    def part(self, offset: int, nbytes: int) -> Span:
        return Span(self.memory, self.address + offset, nbytes)

    def chunk(self, offset: int, most: int) -> Span:
        """What one copy can take from `offset` on, which is where the last chunk ended."""
        return self.part(offset, min(most, self.nbytes - offset))

    def copy_with_host(self, host_address: int, upwards: bool) -> Step:
        return HostCopy(self, host_address, upwards)


NOWHERE = Memory(0, 0)
NULL = Span(NOWHERE, 0, 0)


class Marker(Zeroed):
    """A point in a queue. Its driver object goes with its last reference, or with the backend."""

    tick: int  # Its place in the queue, for whoever counts the entries.
    _log: LaunchLog | None
    _number: int  # In that log.

    def enter_in(self, log: LaunchLog) -> None:
        self._log, self._number = log, log.count_marker()

    def done(self) -> bool:
        is_done = self.ask()
        if is_done and self._log is not None:
            self._log.note_passed(self._number)
        return is_done

    def ask(self) -> bool:
        raise NotImplementedError

    def seconds_since(self, start: Any) -> float:
        raise NotImplementedError

    def lend(self) -> Any:
        raise NotImplementedError


class Queue(Zeroed):
    """Runs its work in order. Host memory must stay valid until the copy has finished."""

    handle: int
    is_guest: bool  # It is another library's.
    may_go: bool  # Its library may destroy it once the present call returns.
    may_be_captured: bool  # Others know it, and so could capture it into a graph.
    progress: Any  # For whoever counts its entries.
    log: LaunchLog

    def capture_id(self) -> int:
        """That of the capture which takes its work just now, or 0."""
        return 0

    def catch_up(self) -> None:
        """Comes before work on our memory, which may have been allocated on another queue."""

    # A queue is a `Peer` of other queues.

    def before(self, queue: Queue) -> None:
        if queue is not self:
            queue.wait_for(self.mark())

    def after(self, queue: Queue) -> None:
        queue.before(self)

    def copy(self, target: Span, source: Span) -> None:
        raise NotImplementedError

    def fill(self, target: Span, pattern: bytes) -> None:
        """The pattern's length is a power of two that divides the target's address and size."""
        raise NotImplementedError

    def write(self, target: Span, host_address: int) -> None:
        raise NotImplementedError

    def read(self, source: Span, host_address: int) -> None:
        raise NotImplementedError

    def copy_image(self, target: Span | int, source: Span | int) -> None:
        """One side or both are an `ImageSpan`. A number is an address on the host."""
        raise NotImplementedError

    def mark(self, timed: bool = False) -> Marker:
        raise NotImplementedError

    def wait_for(self, marker: Marker) -> None:
        raise NotImplementedError

    def lend(self) -> Any:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Step(Zeroed):
    def run(self, queue: Queue) -> None:
        raise NotImplementedError

    def weight(self) -> int:
        """How many entries of a queue it takes."""
        return 1


class Copy(Step):
    def __init__(self, target: Span, source: Span) -> None:
        self.target = target
        self.source = source

    def run(self, queue: Queue) -> None:
        queue.copy(self.target, self.source)


class Fill(Step):
    def __init__(self, target: Span, pattern: bytes) -> None:
        self.target = target
        self.pattern = pattern

    def run(self, queue: Queue) -> None:
        queue.fill(self.target, self.pattern)


class HostCopy(Step):
    def __init__(self, span: Span, host_address: int, upwards: bool) -> None:
        self.span = span
        self.host_address = host_address
        self.upwards = upwards

    def run(self, queue: Queue) -> None:
        if self.upwards:
            queue.write(self.span, self.host_address)
        else:
            queue.read(self.span, self.host_address)


class Extent(Zeroed):
    """Sizes along one to three `axes`. Those beyond are 1."""

    axes: int
    x: int
    y: int
    z: int

    def sizes(self) -> tuple[int, ...]:
        return (self.x, self.y, self.z)[: self.axes]


class Launch(Step):
    """One call of a kernel. The runtime fills it in, and may do so again once it has run."""

    shared: int  # Bytes of dynamic shared memory.
    local_bytes: int  # Those that the `__local` arguments take.

    def __init__(self, signature: Signature) -> None:
        by_address = ("pointer", "local")
        sizes = [8 if each.kind in by_address else each.type.size for each in signature.parameters]
        self.name = signature.name
        self.count = len(sizes)
        self.arguments = ArgumentBlock(sizes)
        self.threads = Extent()
        self.block = Extent()  # With no axes, the backend chooses.
        self.offset = Extent()  # Of the global ids. It is 0 along the axes that it lacks.
        self.reached: list[Memory] = []  # Through pointers inside the arguments.

    def shape_grid(self, cooperative: bool, cluster: tuple[int, ...] | None) -> None:
        """Comes when the sizes and the arguments are in. It refuses a grid that cannot run."""
        if cooperative or cluster is not None:
            option = "cooperative=" if cooperative else "cluster="
            raise UnsupportedError(f"kernel {self.name!r}: {option} needs a CUDA session")

    def set_place(self, index: int, memory: Memory, address: int, nbytes: int) -> None:
        self.arguments.set_word(index, address)

    def set_local(self, index: int, nbytes: int) -> None:
        self.local_bytes += (nbytes + _LOCAL_ALIGNMENT - 1) // _LOCAL_ALIGNMENT * _LOCAL_ALIGNMENT

    def set_bytes(self, index: int, data: bytes) -> None:
        self.arguments.set_bytes(index, data)


class Replay(Step):
    """Recorded steps, ready to run. Unless a backend has a better way, they run one by one."""

    label: str  # What a fault calls it.

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps

    def run(self, queue: Queue) -> None:
        for step in self.steps:
            step.run(queue)

    def weight(self) -> int:
        return len(self.steps)

    def update(self, launch: Launch) -> None:
        """The arguments of one of the steps have changed."""

    def close(self) -> None:
        pass
