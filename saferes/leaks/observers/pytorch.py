"""PyTorch: the blocks of its CUDA allocator, with the lines that it records for them."""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import sys
import threading
import traceback
from collections.abc import Hashable, Iterator
from time import monotonic, sleep
from types import CodeType
from typing import Any

from saferes.leaks.holders import objects, threads
from saferes.leaks.holders.standstill import Standstill
from saferes.leaks.observers.base import UNREAD, Opener
from saferes.leaks.observers.polling import PollingObserver, stack_from
from saferes.leaks.observers.wrapping import preceded_by, watch_method
from saferes.lifetime import sites
from saferes.lifetime.sites import Stack

_LONGEST_WAIT = 1.0
_file_and_line = operator.itemgetter("filename", "line")


class PyTorchObserver(PollingObserver):
    title = "PyTorch"
    module = "torch"

    def __init__(self) -> None:
        super().__init__()
        self._torch: Any = None
        self._records_history = False  # Whether that was turned on here.
        self._last_backward: Stack = ()
        self._asking = threading.local()
        self._spare = 0
        self._gate = threading.RLock()  # A backward pass takes it to begin.
        self._in_backward: dict[int, CodeType] = {}  # Threads, with the code that began it.
        self._backward_is_held = False
        self._standstill = Standstill()

    def install(self, module: Any) -> None:
        self._torch = module
        module.__getattr__ = preceded_by(module.__getattr__, self._hide_the_compiler)
        engine = module._C._ImperativeEngine
        watch_method(engine, "run_backward", self._begin_backward, self._end_backward)

    def _hide_the_compiler(self, name: str) -> None:
        """A snapshot looks for `torch._inductor`, whose import takes seconds and makes folders."""
        if name == "_inductor" and getattr(self._asking, "now", False):
            raise AttributeError(name)

    def _is_inside_backward(self) -> bool:
        return bool(self._torch._C._current_graph_task_id() != -1)

    def _begin_backward(self, *_: object, **__: object) -> None:
        """Gradients are made by a thread that runs no Python, so they get this line."""
        if not self._is_inside_backward():
            self._end_backward()
            if self.is_on:  # First, since it may start a search, which would wait for this.
                self._last_backward = sites.callers()
            with self._gate:
                self._in_backward[threading.get_ident()] = sys._getframe(1).f_code

    def _end_backward(self, *_: object) -> None:
        if not self._is_inside_backward():
            self._in_backward.pop(threading.get_ident(), None)

    def _backward_is_running(self) -> bool:
        """One that ended with an exception is still listed."""
        return any(
            frame.f_code is self._in_backward.get(thread)
            for thread, top in threads.top_frames().items()
            if thread in self._in_backward
            for frame, _ in traceback.walk_stack(top)
        )

    @contextlib.contextmanager
    def holding_still(self) -> Iterator[None]:
        """Without the GIL, `backward` frees saved tensors, `zero_grad` frees gradients, and an
        operation in place rewrites a graph. Reading one at that moment crashes the process."""
        with self._gate:
            deadline = monotonic() + (0 if self._is_inside_backward() else _LONGEST_WAIT)
            while self._backward_is_running() and monotonic() < deadline:
                sleep(0.001)
            self._backward_is_held = not self._backward_is_running()
            try:
                with self._standstill.attempted():
                    yield
            finally:
                self._backward_is_held = False

    def _graphs_are_still(self) -> bool:
        return self._backward_is_held and self._standstill.holds()

    def forget_parent(self) -> None:
        super().forget_parent()
        self._gate, self._in_backward = threading.RLock(), {}
        self._standstill.forget_parent()

    def switch(self, on: bool) -> None:
        self.is_on = on
        if on:  # Doing it sooner would start CUDA, which a later fork does not survive.
            self._torch.cuda._lazy_call(self._record_lines)
        elif self._records_history:
            self._records_history = False
            self._torch.cuda.memory._record_memory_history(None)

    def _record_lines(self) -> None:
        cuda = self._torch.cuda
        with self.giving_up_on_failure():
            if (backend := cuda.get_allocator_backend()) != "native":
                self.miss(f"PyTorch's {backend} allocator (add --native)")
            elif self.is_on and not self._torch._C._cuda_isHistoryEnabled():
                options = {"context": "state", "stacks": "python", "max_entries": 1}
                cuda.memory._record_memory_history("state", **options)
                self._records_history = True

    def is_in_use(self, module: Any) -> bool:
        return hasattr(module, "cuda") and bool(module.cuda.is_initialized())

    def _counts(self) -> tuple[int, int] | None:
        """How many blocks were handed out, and given back."""
        torch = self._torch
        if torch is None or self.blind_spot or not self.is_in_use(torch):
            return None
        devices = range(torch._C._cuda_getDeviceCount())
        counts = [torch._C._cuda_memoryStats(device)["allocation"]["all"] for device in devices]
        return sum(c["allocated"] for c in counts), sum(c["freed"] for c in counts)

    version = _counts

    def made_unseen(self) -> int:
        return (self._counts() or (0, 0))[0]

    def created(self) -> collections.Counter[str]:
        return +collections.Counter(buffer=self.made_unseen() if self.is_on else 0)

    def spare_bytes(self) -> tuple[int, int, int]:
        return 0, self._spare if self.records else 0, 0

    def poll(self) -> Iterator[tuple[Hashable, str, int, Stack]]:
        self._record_lines()  # The program may have turned its own recording on, and then off.
        self._asking.now = True
        try:
            segments = self._torch.cuda.memory._snapshot()["segments"]
        finally:
            self._asking.now = False
        self._spare = sum(s["total_size"] - s["allocated_size"] for s in segments)
        stacks: dict[tuple[int, ...], Stack] = {}  # A snapshot has one dict for each line.
        for segment in segments:
            for block in segment["blocks"]:
                if block["state"] != "active_allocated":
                    continue
                address, frames = block["address"], block["frames"]
                if not frames:
                    known = self.records.get(address)
                    stack = self._last_backward if known is None else known.stack or ()
                elif (key := tuple(map(id, frames))) in stacks:
                    stack = stacks[key]
                else:
                    stack = stacks[key] = stack_from(tuple(map(_file_and_line, reversed(frames))))
                yield address, "buffer", block["size"], stack

    def claims(self) -> list[str]:
        return ["/libc10_cuda."]

    def opener_for(self, cls: type) -> Opener | None:
        if issubclass(cls, self._torch._C.TensorBase):
            return self._open_tensor
        if issubclass(cls, self._torch._C.StorageBase):
            return self._open_storage
        fields = objects.c_fields(cls)
        if "next_functions" not in fields:
            return None
        wanted = [f for name, f in fields.items() if name.startswith(("_raw_saved", "variable"))]
        return functools.partial(self._open_node, fields["next_functions"], wanted)

    def _open_storage(self, storage: Any) -> Iterator[tuple[str, object]]:
        with contextlib.suppress(RuntimeError):
            if self._torch._C.StorageBase.device.__get__(storage).type != "meta":
                yield "", self.records.get(self._torch._C.StorageBase.data_ptr(storage))

    def _open_tensor(self, tensor: Any) -> list[tuple[str, object]]:
        base = self._torch._C.TensorBase
        found: list[tuple[str, object]] = []
        with self._torch._C.DisableTorchFunction():  # A subclass's code must not run.
            with contextlib.suppress(RuntimeError):  # Sparse tensors have no storage.
                found += self._open_storage(base.untyped_storage(tensor))
            # Plain data is too plentiful to ask about. A frozen parameter keeps its gradient.
            if type(tensor) is self._torch.Tensor and not base.requires_grad.__get__(tensor):
                return found
            if not self._graphs_are_still():
                return [*found, ("", UNREAD)]
            with contextlib.suppress(RuntimeError):  # A view whose base was changed in place.
                node = base.grad_fn.__get__(tensor)
                found.append((".grad_fn", node))
                if node is None or base.retains_grad.__get__(tensor):
                    found.append((".grad", base.grad.__get__(tensor)))
        return found

    def _open_node(self, inputs: Any, fields: list[Any], node: Any) -> Iterator[tuple[str, object]]:
        """The `_saved_` fields would run unpacking hooks, and recompute checkpoints."""
        if not self._graphs_are_still():
            yield "", UNREAD
            return
        with contextlib.suppress(RuntimeError):
            yield from (("", earlier) for earlier, _ in inputs.__get__(node))
        saved_tensor = self._torch._C._autograd.SavedTensor
        for field in fields:
            with contextlib.suppress(RuntimeError):  # `backward` has freed it.
                value = field.__get__(node)
                for item in value if type(value) is tuple else (value,):
                    yield "", getattr(item, "data", None) if type(item) is saved_tensor else item
