"""Opening and closing a session."""

from __future__ import annotations

import os
from typing import Any, Literal

from saferes.backends.discovery import find_backend
from saferes.backends.protocol import Device
from saferes.errors import ArgumentError
from saferes.lifetime.owner import whole_number
from saferes.lifetime.record import FORKED, PROCESS, Account, Record, attach
from saferes.lifetime.release import abandon, release_dropped
from saferes.runtime.context import Context
from saferes.runtime.export import held_memory
from saferes.runtime.scope import Scope
from saferes.runtime.stream import DefaultStream, Stream, StreamRecord


class SessionRecord(Account):
    tree: Context
    advice = "Use it inside the session's block, or keep the session open for longer."

    def detail(self) -> str:
        return str(self.tree.backend.device)

    def expire(self) -> None:
        if self.ended == (None, FORKED):
            self.tree.closed = True
            self.tree.refresh_fast_path()
            self.tree.lanes = []

    def spare_bytes(self) -> tuple[int, int, int]:
        context = self.tree
        with context.lock:
            if context.closed or not context.lanes:
                return 0, 0, context.exported_bytes()
            context.collect()
            device, host = (
                context.device_memory.pending_and_cached(),
                context.host_memory.pending_and_cached(),
            )
            pending = device[0] + host[0] + context.deferred_bytes
            return pending, device[1] + host[1], context.exported_bytes()


class _Closer(Record):
    """The oldest child of a session, and so the last to go.

    The others may still queue work as they go, or unblock what is queued.
    """

    tree: Context

    def describe(self) -> str:
        return self.tree.root.describe()

    def settle(self) -> None:
        context = self.tree
        with context.lock:
            context.closed = True
            context.refresh_fast_path()
        context.wait_for_work()

    def dispose(self) -> None:
        context = self.tree
        with context.staging, context.lock:
            try:
                context.backend.close(keep=held_memory(context))
            finally:
                context.forget_device()
        release_dropped()  # An export that was let go must not keep the context.


class Session(Scope):
    """The root scope on one device. Its end waits for the device."""

    _default_stream: Stream

    def __init__(self, record: Any = None, context: Any = None) -> None:
        if not isinstance(record, SessionRecord):
            raise ArgumentError("gpu.Session is for annotations; gpu.session() opens one")
        super().__init__(record, context)


def session(
    device: Device | int | str | None = None,
    *,
    backend: Literal["cuda", "opencl"] | None = None,
    borrow: object = None,
    memory_limit: int | None = None,
    debug: bool = False,
    name: str | None = None,
) -> Session:
    """Open a session: on CUDA if there is such a device, else on OpenCL.

    `device` is a `Device`, an index into `devices()`, part of a name, a backend or a kind.
    `SAFERES_DEVICE`, `SAFERES_BACKEND` and `SAFERES_DEBUG` give the defaults. `borrow` is someone
    else's context, queue or stream, which is never destroyed. `memory_limit` is in bytes. `debug`
    adds guard zones and poison, keeps whole stacks, and waits after every launch.
    """
    if memory_limit is not None:
        memory_limit = whole_number("memory_limit", memory_limit)
    debug = debug or os.environ.get("SAFERES_DEBUG", "").lower() not in (
        "",
        "0",
        "false",
        "no",
        "off",
    )
    release_dropped()
    record, closer, stream = SessionRecord("session"), _Closer(), StreamRecord()
    record.tree = context = Context(
        find_backend(device, backend, borrow), record, memory_limit, debug
    )
    context.session = opened = Session(record, context)
    opened._default_stream = DefaultStream(stream)
    stream.kind, stream.immovable = "", "the default stream belongs to its session"
    try:
        attach(record, PROCESS, name)
        attach(closer, record)
        attach(stream, record, "default stream")
        with context.lock:
            stream.lane = context.add_lane(context.backend.open())
    except BaseException as error:
        abandon(record, error)
        raise
    return opened
