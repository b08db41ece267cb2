"""Contexts, queues, samplers and user events: counted, and gone with their last reference."""

from __future__ import annotations

import functools
from typing import Any

import pyopencl

from saferes.backends.forking import before_using_a_driver, is_forked_after_use
from saferes.cl._core import fences, holds, ledgers
from saferes.cl._core.call_arguments import EVENT_TYPES, PLAIN_TYPES, CallArguments
from saferes.cl._core.standin import StandIn
from saferes.lifetime import sites
from saferes.lifetime.record import PROCESS
from saferes.lifetime.resource import Resource


def _count(value: Any, kind: str) -> None:
    ledgers.count(value, ledgers.CountedRecord(kind), value.int_ptr)


class Context(pyopencl.Context, metaclass=StandIn):
    def __init__(self, devices: Any = None, properties: Any = None, dev_type: Any = None) -> None:
        before_using_a_driver()
        pyopencl.Context.__init__(self, devices, properties, dev_type)
        _count(self, "context")

    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> pyopencl.Context:
        context = ledgers.from_handle(pyopencl.Context.from_int_ptr, int_ptr_value, retain)
        _count(context, "context")
        return context


@functools.wraps(pyopencl.get_platforms)
def get_platforms() -> list[pyopencl.Platform]:
    if is_forked_after_use():  # NVIDIA's driver then fails already here, with a bare error code.
        try:
            [device.name for each in pyopencl.get_platforms() for device in each.get_devices()]
        except pyopencl.Error:
            before_using_a_driver()
    return list(pyopencl.get_platforms())


@functools.wraps(pyopencl.create_some_context)
def create_some_context(
    interactive: bool | None = None, answers: list[str] | None = None
) -> pyopencl.Context:
    before_using_a_driver()
    context = pyopencl.create_some_context(interactive, answers)
    _count(context, "context")
    return context


class CommandQueue(pyopencl.CommandQueue, metaclass=StandIn):
    def __init__(self, context: pyopencl.Context, device: Any = None, properties: Any = 0) -> None:
        before_using_a_driver()
        pyopencl.CommandQueue.__init__(self, context, device, properties)
        _count_queue(self)

    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> pyopencl.CommandQueue:
        queue = ledgers.from_handle(pyopencl.CommandQueue.from_int_ptr, int_ptr_value, retain)
        _count_queue(queue)
        return queue


def _count_queue(queue: Any) -> None:
    _count(queue, "queue")
    other_handle = fences.know_queue(queue).queue
    if type(queue).finish is pyopencl.CommandQueue.finish:
        # As a method, it would need a class of ours. Bound to `queue`, it would make a cycle.
        queue.finish = functools.partial(_finish, other_handle)
        queue.finish.__name__ = "finish"


def _finish(queue: pyopencl.CommandQueue) -> None:
    queue.finish()
    ledgers.tidy()


def lasting_queue(given: Any) -> Any:
    """A queue that pyopencl's code can keep if `given` is a saferes stream, else `given` itself."""
    if not isinstance(given, Resource):
        return given
    with CallArguments(given) as arguments:
        queue: Any = pyopencl.CommandQueue.from_int_ptr(arguments.queue.int_ptr)
    queue._sr_stream = given
    return queue


class Sampler(pyopencl.Sampler, metaclass=StandIn):
    def __init__(self, *args: Any) -> None:
        pyopencl.Sampler.__init__(self, *args)
        _count(self, "sampler")

    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> pyopencl.Sampler:
        sampler = ledgers.from_handle(pyopencl.Sampler.from_int_ptr, int_ptr_value, retain)
        _count(sampler, "sampler")
        return sampler


class UserEvent(pyopencl.UserEvent, metaclass=StandIn):
    _sr_ledger: ledgers.ScopeLedger

    def __init__(self, context: pyopencl.Context) -> None:
        pyopencl.UserEvent.__init__(self, context)
        _count(self, "event")
        self._sr_unset = holds.Unset()
        self._sr_ledger = ledger = self.__dict__["_sr_sentinel"].record.owner
        if ledger.scope is not PROCESS:
            ledger.expect(self, sites.caller())

    def set_status(self, status: int, /) -> None:
        pyopencl.UserEvent.set_status(self, status)
        self.__dict__.pop("_sr_unset", None)
        self._sr_ledger.user_events.pop(self, None)


EVENT_TYPES.add(UserEvent)
PLAIN_TYPES.add(Sampler)
