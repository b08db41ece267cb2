"""What the runtime learns about other libraries' arrays and streams."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from saferes.backends.steps import NOWHERE, Memory, Queue, Span
from saferes.native.dlpack import DLTensor
from saferes.native.zeroed import Zeroed

if TYPE_CHECKING:
    from saferes.backends.protocol import Peer


class Library(Zeroed):
    """One that has a current stream. As a `Peer`, it is whichever is current at the time."""

    def current_queue(self) -> Queue:
        raise NotImplementedError

    def keeper_of(self, array: Any) -> object:
        """What keeps its memory, and as little else as can be."""
        return array

    def delay_reuse(self, array: Any) -> bool:
        """Have its memory wait for the current stream's work before any reuse, if that can be."""
        return False

    def before(self, queue: Queue) -> None:
        self.current_queue().before(queue)

    def after(self, queue: Queue) -> None:
        self.current_queue().after(queue)


class ForeignArray(Zeroed):
    """Another library's array, as `Libraries.read` finds it. One serves for many in turn."""

    wants_shape: bool
    is_for_wrap: bool

    memory: Memory
    address: int
    nbytes: int  # If it is not contiguous, from its first element to its highest.
    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None  # Perhaps None, unless it is wanted.
    is_contiguous: bool
    read_only: bool
    library: Library | None
    queue: Queue | None  # Where a library without a current stream works on it.
    peer: Peer | None  # If following its stream is not enough.
    keeper: object  # If its memory is not freed in the order of its stream: what keeps it.
    needs_queue: bool  # Nothing is known until `read_for` is called.
    needs_copy: bool  # A kernel cannot be given an array that starts there.
    origin: tuple[int, int] | None  # If it is in a buffer object: which, and where.

    def __init__(self) -> None:
        self.tensor = DLTensor()

    def clear(self) -> None:
        self.memory = NOWHERE
        self.shape = self.queue = self.library = self.peer = self.keeper = self.origin = None
        self.read_only = self.needs_queue = self.needs_copy = False

    def set_layout(self, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> None:
        """`strides` are in bytes. The dtype is known."""
        self.shape = shape
        self.start_layout()
        for axis in range(len(shape) - 1, -1, -1):
            self.add_axis(shape[axis], self.nbytes if strides is None else strides[axis])

    def start_layout(self) -> None:
        self.nbytes, self.is_contiguous = self.dtype.itemsize, True

    def add_axis(self, length: int, stride: int) -> None:
        """From the last to the first."""
        if not length or not self.nbytes:
            self.nbytes, self.is_contiguous = 0, True
        elif length != 1:
            self.is_contiguous = self.is_contiguous and stride == self.nbytes
            self.nbytes += (length - 1) * max(stride, 0)


class Libraries(Zeroed):
    """The other libraries, as one backend meets them. None is imported, and no lock is held."""

    def read(self, value: Any, array: ForeignArray) -> bool:
        """False if `value` is no device array. An `ArgumentError` says why it is no use here."""
        raise NotImplementedError

    def read_for(self, value: Any, array: ForeignArray, queue: Queue | None) -> None:
        """Its producer orders `queue` after its work. With None, this waits for that work."""
        raise NotImplementedError

    def queue_of(self, stream: Any) -> Queue | None:
        """None if that is no stream of any library."""
        raise NotImplementedError

    def origin_of(self, span: Span) -> tuple[int, int] | None:
        """As in `ForeignArray`, for memory of ours."""
        return None

    def capturing(self) -> Queue | None:
        """A library's current stream in this thread, if that is being captured."""
        return None

    def forget(self, queue: Queue) -> None:
        """A guest has no work left."""
        raise NotImplementedError
