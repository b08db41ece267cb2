"""Arenas and their frames."""

from __future__ import annotations

from asyncio import _get_running_loop, current_task
from functools import partial
from types import TracebackType
from typing import Any

from saferes.errors import ArgumentError
from saferes.lifetime import sites
from saferes.lifetime.current import this_thread
from saferes.lifetime.owner import whole_number
from saferes.lifetime.record import Account, attach, dropped
from saferes.lifetime.release import abandon, release, release_dropped
from saferes.runtime.memory.frames import ArenaRecord, FrameRecord
from saferes.runtime.memory.region import take_block
from saferes.runtime.memory.slabs import Slabs
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources.base import SessionResource, new_handle
from saferes.runtime.resources.stream import AnyStream, progress_of
from saferes.runtime.scopes.scope import Scope


class Frame(Scope):
    """A scope whose buffers and structs are cut from an arena, and go back all at once."""

    _record: FrameRecord

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _end_frame(self._record, error)

    def release(self) -> None:
        _end_frame(self._record, None)


def _open_frame(arena: ArenaRecord, stream: AnyStream, name: str | None) -> Frame:
    state = arena.state
    state.refuse_reentry()
    if dropped:
        release_dropped()
    frame = FrameRecord.__new__(FrameRecord)
    if stream is not None:
        frame.home, frame.stream = progress_of(state, stream, None), stream
    frame.recording = recording = state.recording()
    key: Any = recording or (_get_running_loop() and current_task()) or this_thread()
    if recording is not None and recording not in arena.kept:
        recording.need(arena)
        recording.on_release.append(partial(arena.forget_recording, recording))
    outer = arena.innermost.get(key)
    while outer is not None and outer.ended is not None and outer.owner is not None:
        release(outer)  # An interrupt cut its end short.
        outer, ended = arena.innermost.get(key), outer
        if outer is ended:
            break
    try:
        frame.open(arena, key, name)
        return new_handle(Frame, frame, False)
    except BaseException as error:
        abandon(frame, error)
        raise


def _end_frame(frame: FrameRecord, error: BaseException | None) -> None:
    inner = frame.inner
    is_misnested = inner is not None and inner.ended is None and frame.ended is None
    try:
        if dropped:  # An export that has just been let go need not cost a slab.
            release_dropped()
    finally:
        release(frame, error)
    if inner is not None and is_misnested and error is None:
        raise ArgumentError(
            f"frames must end innermost first: the frame made at {sites.show(frame.made)} "
            f"ended before the one made at {sites.show(inner.made)}, and took it along"
        )


class Arena(SessionResource):
    """Memory for temporaries. Once it has its size, its frames allocate nothing from the driver."""

    _record: ArenaRecord

    def frame(self, *, name: str | None = None, stream: AnyStream = None) -> Frame:
        """A new frame. It nests inside the open frame of this thread or task, if there is one.

        With a `stream`, its memory does not make that stream wait for another, and its uploads,
        fills, events and timers go there unless they name one.
        """
        return _open_frame(self._record, stream, name)

    @property
    def used(self) -> int:
        """The bytes that open frames have taken, with their padding."""
        return self._record.slabs.used

    @property
    def peak(self) -> int:
        """The most that `used` has been."""
        return self._record.slabs.peak

    @property
    def reserved(self) -> int:
        """The bytes of its slabs."""
        return self._record.slabs.reserved

    def trim(self) -> None:
        """Give back the slabs that no open frame uses."""
        record = self._record
        record.state.tidy()
        with record.state.lock:
            record.require_live()
            record.slabs.trim()
        record.state.after_release()


def new_arena(
    state: SessionState, capacity: int | None, limit: int | None, owner: Account, name: str | None
) -> Arena:
    capacity = 0 if capacity is None else whole_number("capacity", capacity)
    if limit is not None and capacity > (limit := whole_number("limit", limit)):
        raise ArgumentError(f"capacity ({capacity:,} bytes) is above limit ({limit:,})")
    state.tidy()
    record = ArenaRecord(state, Slabs(state, capacity, limit))
    try:
        with state.lock:
            attach(record, owner, name)
            state.trimmers[record] = record.slabs.trim
        if capacity and not state.exact:
            slab = take_block(state, state.device_memory, capacity, True, None)
            with state.lock:
                record.slabs.start_with(slab)
    except BaseException as error:
        abandon(record, error)
        raise
    return new_handle(Arena, record, False)
