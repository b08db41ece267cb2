"""Arenas and their frames."""

from __future__ import annotations

import sys
from asyncio import _get_running_loop, current_task
from functools import partial
from threading import get_ident
from types import TracebackType
from typing import TYPE_CHECKING, Any

from saferes.errors import ArgumentError, ReleasedError
from saferes.lifetime import sites
from saferes.lifetime.owner import whole_number
from saferes.lifetime.record import Account, attach, dropped
from saferes.lifetime.release import abandon, release, release_dropped
from saferes.runtime.buffer import Buffer
from saferes.runtime.context import Context, Spec
from saferes.runtime.fast_memory import end_outermost, open_outermost
from saferes.runtime.frame_record import ArenaRecord, Carved, FrameRecord
from saferes.runtime.member import Member
from saferes.runtime.region import Region
from saferes.runtime.scope import Scope
from saferes.runtime.slabs import Slabs, Stack

_new = object.__new__
_caller = sys._getframe


class Frame(Scope):
    """A scope whose buffers and structs are cut from an arena, and go back all at once."""

    _record: FrameRecord
    _drops = False

    if not TYPE_CHECKING:

        def empty(self, shape, dtype, *, name=None):
            # The hot path of an arena: no call that it can do without.
            frame, context = self._record, self._context
            try:
                spec = context.specs[dtype][shape]
            except (KeyError, TypeError):
                spec = context.spec(shape, dtype)
            with context.lock:
                start = frame.cursor
                end = start + spec.step
                if start < end <= frame.fast_end and name is None:
                    frame.cursor = end
                    caller = _caller(1)
                    record = _new(Carved)
                    record.ended = None
                    record.spec = spec
                    record.memory = frame.memory
                    record.address = start
                    record.made = (caller.f_code, caller.f_lasti)
                    record.owner = frame
                    record.token = spec.token
                    frame.fresh.append(record)
                    buffer = _new(Buffer)
                    buffer._record = record
                    return buffer
            return self._buffer(spec, name)

    def _allocate(self, spec: Spec, name: str | None, kind: str, label: str) -> Region:
        record = Carved()
        record.kind, record.label = kind, label
        self._record.carve(record, spec, name)
        return record

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None or not end_outermost(self._record):
            self._end(error)

    def _end(self, error: BaseException | None) -> None:
        record = self._record
        inner = record.inner
        try:
            if dropped:  # An export that has just been let go need not cost a slab.
                release_dropped()
        finally:
            release(record, error)
        if inner is not None and error is None:
            raise ArgumentError(
                f"frames must end innermost first: the frame made at {sites.show(record.made)} "
                f"ended before the one made at {sites.show(inner.made)}, and took it along"
            )

    def release(self) -> None:
        if not end_outermost(self._record):
            self._end(None)


class Arena(Member):
    """Memory for temporaries. Once it has its size, its frames allocate nothing from the driver."""

    _record: ArenaRecord

    def frame(self, *, name: str | None = None) -> Frame:
        """A new frame. It nests inside the open frame of this thread or task, if there is one."""
        arena = self._record
        context = arena.tree
        recording = context.recording() if context.recordings else None
        key: Any = recording or (_get_running_loop() and current_task()) or get_ident()
        if recording is None and name is None and (record := open_outermost(arena, key)):
            return Frame(record, context)
        if recording is not None and recording not in arena.kept:
            recording.need(arena)
            recording.on_release.append(partial(arena.forget_recording, recording))
        record = FrameRecord(arena, key)
        try:
            with context.lock:
                record.open(recording, name)
            return Frame(record, context)
        except BaseException as error:
            abandon(record, error)
            outer = arena.innermost.get(key)
            if not isinstance(error, ReleasedError) or arena.ended or not (outer and outer.owner):
                raise
        release(outer)  # An interrupt cut its end short.
        return self.frame(name=name)

    @property
    def used(self) -> int:
        """The bytes that open frames have taken, with their padding."""
        with self._record.tree.lock:
            return self._record.used()

    @property
    def peak(self) -> int:
        """The most that `used` has been."""
        return max(self.used, self._record.peak_used)

    @property
    def reserved(self) -> int:
        """The bytes of its slabs."""
        return self._record.slabs.reserved

    def trim(self) -> None:
        """Give back the slabs that no open frame uses."""
        record = self._record
        with record.tree.lock:
            record.require_live()
            record.trim()
        record.tree.after_release()


def new_arena(
    context: Context, capacity: int | None, limit: int | None, owner: Account, name: str | None
) -> Arena:
    capacity = 0 if capacity is None else whole_number("capacity", capacity)
    if limit is not None and capacity > (limit := whole_number("limit", limit)):
        raise ArgumentError(f"capacity ({capacity:,} bytes) is above limit ({limit:,})")
    context.tidy()
    record = ArenaRecord(Slabs(context, capacity, limit))
    try:
        with context.lock:
            attach(record, owner, name)
            context.trimmers[record] = record.trim
        if capacity:
            slab, stack = context.allocate(context.device_memory, capacity, exact=True), Stack()
            with context.lock:
                record.slabs.add(stack, 0, slab)
                record.slabs.idle.append(stack)
    except BaseException as error:
        abandon(record, error)
        raise
    return Arena(record)
