"""Opening and closing a session."""

from __future__ import annotations

from typing import Literal

from saferes import switches
from saferes.backends.discovery import find_backend
from saferes.backends.protocol import Device
from saferes.lifetime import reruns
from saferes.lifetime.owner import whole_number
from saferes.lifetime.record import FORKED, PROCESS, Record, attach
from saferes.lifetime.release import abandon, release_awaited
from saferes.lifetime.sites import Stack
from saferes.runtime.memory.allocation import ScopeRecord
from saferes.runtime.memory.captures import ForeignCaptures
from saferes.runtime.memory.exports import kept_past_session
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources.base import new_handle
from saferes.runtime.resources.stream import DefaultStream, DefaultStreamRecord, Stream
from saferes.runtime.scopes.scope import Scope


class SessionRecord(ScopeRecord):
    advice = "Use it inside the session's block, or keep the session open for longer."
    script: Stack = ()

    def detail(self) -> str:
        return str(self.state.backend.device)

    def expire(self) -> None:
        if self.ended == (None, FORKED):
            self.state.closed, self.state.streams = True, {}

    def spare_bytes(self) -> tuple[int, int, int]:
        state = self.state
        may_ask = not state.lock.held_here()  # Else this has come into the middle of a step.
        state.collect()
        with state.lock:
            if state.closed or not state.streams:
                return 0, 0, state.exported_bytes()
            device = state.device_memory.pending_and_cached(may_ask)
            host = state.host_memory.pending_and_cached(may_ask)
            pending = device[0] + host[0] + state.deferred_bytes
            return pending, device[1] + host[1], state.exported_bytes()


class _Closer(Record):
    """The oldest child of a session, and so the last to go.

    The others may still queue work as they go, or unblock what is queued.
    """

    def __init__(self, state: SessionState) -> None:
        self.state = state

    def describe(self) -> str:
        return self.state.root.describe()

    def settle(self) -> None:
        state = self.state
        with state.lock:
            state.closed = True
        state.wait_for_work()

    def dispose(self) -> None:
        state = self.state
        with state.staging, state.lock:
            try:
                is_in_use = any(export.has_consumer() for export in state.exports)
                state.backend.close(kept_past_session(state), is_in_use)
            finally:
                state.forget_device()
        release_awaited()  # An export that was let go must not keep the context.


class Session(Scope):
    """The root scope on one device. Its end waits for the device."""

    _default_stream: Stream


def _scripts_with_session_on(device: Device) -> list[Stack]:
    still_open = [r for r in PROCESS.members() if isinstance(r, SessionRecord) and r.ended is None]
    return [record.script for record in still_open if record.state.backend.device == device]


def session(
    device: Device | int | str | None = None,
    *,
    backend: Literal["cuda", "opencl"] | None = None,
    borrow: object = None,
    memory_limit: int | None = None,
    debug: bool = False,
    name: str | None = None,
    exact: bool = False,
) -> Session:
    """Open a session: on CUDA if there is such a device, else on OpenCL.

    `device` is a `Device`, an index into `devices()`, part of a name, a backend or a kind.
    `borrow` is someone else's context, queue or stream, which is never destroyed. `memory_limit`
    is in bytes. `debug` adds guard zones and poison, keeps whole stacks, and waits after every
    launch. `exact` gives each buffer an allocation of just its size, for compute-sanitizer and
    Oclgrind. `SAFERES_DEVICE`, `SAFERES_BACKEND`, `SAFERES_DEBUG` and `SAFERES_EXACT` give the
    defaults.
    """
    if memory_limit is not None:
        memory_limit = whole_number("memory_limit", memory_limit)
    debug = bool(debug) or switches.is_on("SAFERES_DEBUG")
    exact = bool(exact) or switches.is_on("SAFERES_EXACT")
    release_awaited()
    record = SessionRecord("session")
    state = SessionState(find_backend(device, backend, borrow), record, memory_limit, debug, exact)
    record.tree = record.state = state
    record.script = reruns.script_stack()
    reruns.warn_of_rerun(record.script, _scripts_with_session_on(state.backend.device))
    state.join_capture = ForeignCaptures(state).join
    state.session = opened = new_handle(Session, record, False)
    stream = DefaultStreamRecord(state)
    opened._default_stream = new_handle(DefaultStream, stream, False)
    try:
        attach(record, PROCESS, name)
        attach(_Closer(state), record)
        attach(stream, record, "default stream")
        with state.lock:
            stream.progress = state.add_stream(state.backend.open(exact))
    except BaseException as error:
        abandon(record, error)
        raise
    return opened
