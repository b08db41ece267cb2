"""Shared virtual memory. The driver would free it under queued work, so a release is put off."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Self

import numpy as np
import pyopencl
from numpy.typing import NDArray

from saferes.cl._core import fences, ledgers
from saferes.cl._core.call_arguments import CallArguments, QueueLike, convert_all, record_of
from saferes.cl._core.maps import MapMethods, MapRecord
from saferes.cl._core.memory import Buffer, adopt_memory, allocate
from saferes.cl._core.owned import (
    CHECKED_TYPES,
    ExportedMemory,
    GivenBackLate,
    MemoryRecord,
    Released,
    ResourceMethods,
    adopt,
    checks_use,
    own,
    release_raw,
)
from saferes.cl._core.queues import lasting_queue
from saferes.cl._core.standin import StandIn
from saferes.lifetime.release import release

P = ParamSpec("P")

_size_of: Any = vars(pyopencl.SVMPointer)["size"].fget
_bytes_of: Any = vars(pyopencl.SVMPointer)["buf"].fget


class SVMRecord(MemoryRecord):
    def __init__(self, value: Any, context: pyopencl.Context | None) -> None:
        super().__init__("svm", _size_of(value))
        self.context = None if context is None else context.int_ptr
        self.views: dict[int, weakref.ref[Any]] = {}
        fences.fenced.add(self)

    def show(self, view: NDArray[Any]) -> NDArray[Any]:
        """Keep the memory for `view`, which every array sliced from it keeps as its base."""
        key, views = id(view), self.views
        views[key] = weakref.ref(view, lambda _: views.pop(key, None))
        return view

    def free(self, value: Any) -> None:
        if value is None:
            return
        self.freeing = True
        for reference in list(self.views.values()):
            if (view := reference()) is not None:
                export = ExportedMemory(self.nbytes, functools.partial(self.free, value))
                export.begin(view, self.ledger.scope)
                return
        self.give_back(value)

    def give_back(self, value: Any) -> None:
        self.after_work(value, release_raw)


class _SVMMapRecord(MapRecord):
    def exported_bytes(self) -> int:
        return 0  # The allocation counts them.


class SVMMap(MapMethods, pyopencl.SVMMap, metaclass=StandIn):  # type: ignore[type-arg]
    def __enter__(self) -> Any:
        self._record.require_live()
        return self.array

    def _unmap(self, queue: pyopencl.CommandQueue, wait_for: Any) -> pyopencl.Event:
        return pyopencl.SVMMap.release(self, queue, wait_for)

    def __del__(self) -> None:
        ResourceMethods.__del__(self)
        if self.svm is not None:
            self._unmap(self.queue, None)


class _PointerMethods:
    """The methods of `SVMPointer` that make something."""

    _record: Any

    def _map(
        self, function: Callable[..., Any], queue: QueueLike, *args: Any, **kwargs: Any
    ) -> SVMMap:
        ledgers.catch_up()
        with CallArguments(queue) as arguments:
            made = function(
                arguments(self),
                arguments.queue,
                *map(arguments, args),
                **convert_all(arguments, kwargs),
            )
            known_queue = fences.know_queue(arguments.queue)
            made.queue = known_queue.queue if arguments.queue is not queue else queue
            array = made.array if isinstance(made.array, np.ndarray) else np.asarray(made.array)
            mapping = adopt(made, SVMMap, _SVMMapRecord(known_queue, record_of(self), array))
        ledgers.count_event(mapping.event, sys._getframe(1))
        return mapping

    def as_buffer(
        self: Any, ctx: pyopencl.Context, *, flags: int | None = None, size: int | None = None
    ) -> Buffer:
        self._record.require_live()
        made = pyopencl.SVMPointer.as_buffer(self, ctx, flags=flags, size=size)
        buffer: Buffer = adopt_memory(made, parent=self)
        return buffer


_NOT_OURS = MemoryRecord("svm")


class SVM(_PointerMethods, pyopencl.SVM, metaclass=StandIn):  # type: ignore[type-arg]
    """As pyopencl's. `release()` and `with` end the allocation behind it, if that is scoped."""

    released = Released()

    def __init__(self, mem: Any, /) -> None:
        pyopencl.SVM.__init__(self, mem)
        self._record = record_of(self) or _NOT_OURS

    def release(self) -> None:
        release(self._record)

    def __enter__(self) -> Self:
        self._record.require_live()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        release(self._record, error)

    def map(  # type: ignore[override]
        self, queue: QueueLike, flags: int, is_blocking: bool = True, wait_for: Any = None
    ) -> SVMMap:
        return self._map(pyopencl.SVM.map, queue, flags, is_blocking, wait_for)


CHECKED_TYPES.add(SVM)


class _ArrayOwner:
    """The base of a NumPy array over an allocation."""

    def __init__(self, allocation: Any) -> None:
        self._allocation = allocation
        self._record = allocation._record
        self.__array_interface__ = _bytes_of(allocation).__array_interface__


class AllocationMethods(GivenBackLate, _PointerMethods):
    @property
    def buf(self) -> NDArray[np.uint8]:
        record: SVMRecord = self._record
        return record.pinned(lambda: record.show(np.asarray(_ArrayOwner(self))))

    def map(
        self,
        queue: QueueLike,
        *,
        flags: int,
        is_blocking: bool = True,
        wait_for: Any = None,
        size: int | None = None,
    ) -> SVMMap:
        options = {"flags": flags, "is_blocking": is_blocking, "wait_for": wait_for, "size": size}
        return self._map(pyopencl.SVMPointer.map, queue, **options)


class _DriverAllocationMethods(AllocationMethods):
    def enqueue_release(self: Any, queue: QueueLike | None = None, wait_for: Any = None) -> Any:
        """Release this after `wait_for` too, and return an event. A second call gives None."""
        if self._record.ended is not None:
            return None
        queue = self._queue if queue is None else queue
        if queue is None:
            return pyopencl.SVMAllocation.enqueue_release(self)  # It raises pyopencl's error.
        with CallArguments(queue) as arguments:
            event = pyopencl.enqueue_marker(arguments.queue, arguments(wait_for))
            self.release()
        ledgers.count_event(event, sys._getframe(1))
        return event


@checks_use
class SVMAllocation(_DriverAllocationMethods, pyopencl.SVMAllocation, metaclass=StandIn):
    def __init__(
        self,
        context: pyopencl.Context,
        size: int,
        alignment: int,
        flags: int,
        queue: QueueLike | None = None,
    ) -> None:
        queue = lasting_queue(queue)
        allocate(pyopencl.SVMAllocation.__init__, self, context, size, alignment, flags, queue)
        own(self, SVMRecord(self, context))


if TYPE_CHECKING:
    _ArrayBase = pyopencl.SVMAllocation
else:
    _ArrayBase = pyopencl._OverriddenArrayInterfaceSVMAllocation


@checks_use
class _ArrayAllocation(_DriverAllocationMethods, _ArrayBase, metaclass=StandIn):
    pass


def array_maker(make: Callable[P, NDArray[Any]]) -> Callable[P, NDArray[Any]]:
    """The drop-in's form of `svm_empty` or one of its relatives."""

    @functools.wraps(make)
    def make_array(*args: P.args, **kwargs: P.kwargs) -> NDArray[Any]:
        if "queue" in kwargs:
            kwargs["queue"] = lasting_queue(kwargs["queue"])
        array = allocate(make, *args, **kwargs)
        context: Any = args[0] if args else kwargs["ctx"]
        record = SVMRecord(array.base, context)
        record.show(array)
        adopt(array.base, _ArrayAllocation, record)
        return array

    return make_array
