"""PyTorch and CuPy, which have current streams, and free memory in the order of those."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from saferes.backends import dlpack
from saferes.backends.cuda.arrays import require_device, take_capsule, take_tensor
from saferes.backends.cuda.guests import GuestStreams
from saferes.backends.foreign import ForeignArray, Library
from saferes.backends.steps import Queue
from saferes.errors import ArgumentError
from saferes.native.dlpack import current_work_stream

_NO_ORDER = -1
_CUDA = dlpack.CUDA


class Framework(Library):
    array_type: type

    def __init__(self, module: Any, streams: GuestStreams, ordinal: int) -> None:
        self.module = module
        self.ordinal = ordinal
        self._streams = streams

    def current_handle(self) -> int:
        raise NotImplementedError

    def current_queue(self) -> Queue:
        return self._streams.queue_for(self.current_handle())

    def read(self, value: Any, array: ForeignArray) -> None:
        raise NotImplementedError


class Torch(Framework):
    _last_stream: Any

    def __init__(self, module: Any, streams: GuestStreams, ordinal: int) -> None:
        super().__init__(module, streams, ordinal)
        self.array_type = module.Tensor
        # For releases without the table. `torch.cuda.current_stream` costs more than a launch.
        self._current = module._C._cuda_getCurrentRawStream
        self._describer, self._ask_stream = dlpack.exchange_functions(module.Tensor)

    def current_handle(self) -> int:
        if self._ask_stream:
            return current_work_stream(self._ask_stream, _CUDA, self.ordinal)
        handle: int = self._current(self.ordinal)
        return handle

    def read(self, value: Any, array: ForeignArray) -> None:
        if self._describer:
            try:
                array.tensor.ask(self._describer, value)
            except (BufferError, RuntimeError) as error:
                reason = str(error).splitlines()[0]
                raise ArgumentError(f"it is no dense tensor in memory ({reason})") from None
            take_tensor(array, self.ordinal)
        else:
            take_capsule(array, value.detach(), _NO_ORDER, self.ordinal)
        # Only complex tensors and their imaginary parts can have an operation pending.
        is_complex = array.tensor.dtype & 0xFF == 5
        may_be_part = not array.is_contiguous or array.nbytes <= 8
        if (is_complex and value.is_conj()) or ((is_complex or may_be_part) and value.is_neg()):
            raise ArgumentError(
                "its memory lacks a conjugation or a sign; call resolve_conj().resolve_neg()"
            )

    def keeper_of(self, array: Any) -> object:
        return array.detach()

    def current_queue(self) -> Queue:
        queue = self._streams.queue_for(self.current_handle())
        if queue.may_go and not queue.is_vetted:
            queue.may_go, queue.is_vetted = self._lasting_stream() is None, True
        return queue

    def _lasting_stream(self) -> Any:
        """The current stream, unless it is external. PyTorch never destroys its own."""
        stream = self._last_stream
        if stream is None or stream.cuda_stream != self.current_handle():
            stream = self.module.cuda.current_stream(self.ordinal)
            if stream.cuda_stream and stream.stream_id == stream.cuda_stream:
                return None
            self._last_stream = stream
        return stream

    def delay_reuse(self, array: Any) -> bool:
        stream = self._lasting_stream()
        if stream is not None:
            array.record_stream(stream)
        return stream is not None

    def on_stream(self, handle: int) -> AbstractContextManager[object]:
        """A block in which that is the current stream."""
        cuda = self.module.cuda
        if handle <= 1:
            stream = cuda.default_stream(self.ordinal)
        else:
            stream = cuda.ExternalStream(handle, self.ordinal)
        block: AbstractContextManager[object] = cuda.stream(stream)
        return block


class _LentStream:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


class CuPy(Framework):
    def __init__(self, module: Any, streams: GuestStreams, ordinal: int) -> None:
        super().__init__(module, streams, ordinal)
        self.array_type = module.ndarray
        self._current = module.cuda.get_current_stream
        self._null = module.cuda.Stream.null

    def current_handle(self) -> int:
        stream = self._current(self.ordinal)
        handle: int = 0 if stream is self._null else stream.ptr
        return handle

    def read(self, value: Any, array: ForeignArray) -> None:
        data = value.data
        array.dtype, array.address = value.dtype, data.ptr
        if array.wants_shape or not value._c_contiguous:
            array.set_layout(value.shape, value.strides)
        else:
            array.nbytes, array.is_contiguous = value.nbytes, True
        device = data.device_id
        if device != self.ordinal and array.nbytes:
            require_device(dlpack.CUDA, device, self.ordinal)

    def current_stream(self) -> Any:
        return self._current(self.ordinal)

    def use(self, stream: Any) -> None:
        with self.module.cuda.Device(self.ordinal):
            stream.use()

    def stream_for(self, handle: int) -> Any:
        cuda = self.module.cuda
        if hasattr(cuda.Stream, "from_external"):  # Since CuPy 14, which warns of the other.
            return cuda.Stream.from_external(_LentStream(handle))
        return cuda.ExternalStream(handle)
