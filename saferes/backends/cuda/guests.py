"""Other libraries' streams, as queues."""

from __future__ import annotations

from saferes.backends.cuda.queue import CudaCalls, CudaQueue
from saferes.errors import ArgumentError
from saferes.native.zeroed import Zeroed


class GuestStreams(Zeroed):
    def __init__(self, calls: CudaCalls, own: dict[CudaQueue, None]) -> None:
        self.calls = calls
        self._own = own
        self._guests: dict[int, CudaQueue] = {}

    def queue_for(self, handle: int) -> CudaQueue:
        """The stream is in use by the caller, so it exists."""
        handle = handle or 1  # Both are the legacy default stream.
        queue = self._guests.get(handle)
        if queue is not None and (
            not queue.may_go or self._identity(handle) in (0, queue.identity)
        ):
            return queue
        for queue in list(self._own):
            if (queue.handle or 1) == handle:
                return queue
        return self._receive(handle)

    def _identity(self, handle: int) -> int:
        """0 if it cannot be asked now."""
        return 0 if self.calls.capture_id(handle) else self.calls.identity(handle)

    def _receive(self, handle: int) -> CudaQueue:
        if int(self.calls.api.call("cuStreamGetCtx", handle)) != self.calls.context:
            raise ArgumentError(
                "that stream belongs to another device or CUDA context than the session; "
                "open one with gpu.session(borrow=stream)"
            )
        queue = CudaQueue(self.calls, handle, None, {})
        queue.is_guest = queue.may_be_captured = True
        queue.may_go = handle != 1
        queue.identity = self._identity(handle)
        self._guests[handle] = queue
        return queue

    def forget(self, queue: CudaQueue) -> None:
        if self._guests.get(queue.handle) is queue:
            self._guests.pop(queue.handle, None)
