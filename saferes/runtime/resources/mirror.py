"""A struct on the device that keeps its host objects, so that single ones can be moved."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from typing_extensions import TypeVar

from saferes import structs
from saferes.backends.steps import Copy
from saferes.errors import ArgumentError, Error, UnsupportedError
from saferes.lifetime import sites
from saferes.lifetime.record import attach
from saferes.lifetime.release import abandon, release
from saferes.native.lock import Lock
from saferes.runtime.host.arrays import listed
from saferes.runtime.memory import guards, transfer
from saferes.runtime.memory.allocation import ScopeRecord, scope_of
from saferes.runtime.memory.region import Region, new_view
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.ordering.progress import Points, Progress
from saferes.runtime.resources.device_struct import DeviceStruct, new_block
from saferes.runtime.resources.event import After, points_of
from saferes.runtime.resources.patches import spare_with, write_parts
from saferes.runtime.resources.reach import Loans, reached_by, regions_of
from saferes.runtime.resources.stream import AnyStream, progress_of
from saferes.structs.block import Bytes
from saferes.structs.kinds import spec_of
from saferes.structs.mirroring.assigning import Assignment
from saferes.structs.mirroring.compacting import Compaction, capacity_for
from saferes.structs.mirroring.editing import Edit
from saferes.structs.mirroring.mirror_block import MirrorBlock, PagedReading
from saferes.structs.mirroring.parts import Parts
from saferes.structs.mirroring.pulling import Findings, parts_for
from saferes.structs.mirroring.tracing import forwarded
from saferes.structs.packing.graphs import new_image
from saferes.structs.packing.plan import Pointee
from saferes.structs.packing.schema import schema_of
from saferes.structs.values import as_list

S = TypeVar("S", covariant=True, default=Any)


class Mirror(DeviceStruct[S]):
    """A `DeviceStruct` that keeps its host objects. `push` and `pull` move single ones."""

    _value: Any
    _pointee: Pointee
    _parts: Parts
    _loans: Loans
    _lock: Lock
    _is_whole: bool  # False once an interrupt has come between the device and the tables.
    _token: Region | None = None  # Graphs need it, so that they end when it reaches more.

    def push(self, *objects: object, stream: AnyStream = None, after: After = None) -> None:
        """Write these objects and their arrays, and whatever they newly reach; without any, all.

        The objects may change as soon as this returns. If it fails, the device is as it was.
        """
        progress, points = self._placement("a push", stream, after)
        self._lock.enter()
        try:
            if self._is_whole:
                self._push(objects, progress, points)
            elif objects:
                raise self._interrupted()
            else:
                self._start(scope_of(self._record), self.name, progress, points)
        finally:
            self._lock.leave()

    def pull(self, *objects: object, stream: AnyStream = None, after: After = None) -> None:
        """Read the device's values into these objects and their arrays; without any, into all."""
        progress, points = self._placement("a pull", stream, after)
        self._lock.enter()
        try:
            if not self._is_whole:
                raise self._interrupted()
            parts = self._parts
            given = parts_for(parts, objects) if objects else [parts.root]
            reading = self._reading(progress, points, is_whole=not objects)
            assignment = Assignment(Findings(parts, reading, given, not objects), given)
            self._is_whole = False
            assignment.commit()
            self._note_changes()
            assignment.assign()
        finally:
            self._lock.leave()

    def _placement(self, what: str, stream: AnyStream, after: After) -> tuple[Progress, Points]:
        record = self._record
        state = record.state
        record.require_live()
        state.refuse_while_recording(what)
        return progress_of(state, stream, record.home), points_of(state, after)

    def _steady(self) -> AbstractContextManager[object]:
        return self._lock

    def _edit(self, parts: Parts, objects: tuple[Any, ...]) -> Edit:
        edit = Edit(parts, self._value, self._pointee, objects, self._loans.wrap)
        if edit.lent:
            self._loans.setting().require_real_pointers(self._image.label)
            reach = reached_by(self._loans.state, edit.lent)
            if any(region.root() is self._record for region in reach):
                raise ArgumentError("a mirror cannot hold itself; point to the host object instead")
        return edit

    def _push(self, objects: tuple[Any, ...], stream: Progress, after: Points) -> None:
        parts = self._parts
        edit = self._edit(parts, objects)
        while edit.placement.root_room or edit.placement.top > self._record.span_bytes:
            self._compact(edit.placement.top - parts.top, edit.placement.root_room, stream, after)
            edit = self._edit(parts, objects)
        record, forwards = self._record, edit.placement.forwards
        writes = edit.writes(record.address, record.state.target.real_pointers)
        if forwards:
            reading = self._reading(stream, after, is_whole=False)
            words = [self._pointer(*each) for each in forwarded(parts, forwards, reading)]
            writes = words + writes
        self._write(partial(write_parts, record, writes, stream, after))
        stale = edit.commit()
        for lent in edit.lent:  # Another mirror may have come to reach more.
            parts.lent_changed |= isinstance(lent.memory, DeviceStruct) and bool(lent.memory._reach)
        if stale and record.children:
            self._end_views([(piece.at, piece.at + piece.room) for piece in stale])
        self._note_changes()

    def _write(self, write: Callable[[], object]) -> None:
        """Our own errors mean that nothing was queued. A signal may come just after."""
        self._is_whole = False
        try:
            write()
        except Error:
            self._is_whole = True
            raise

    def _note_changes(self) -> None:
        if self._image.count is not None:
            self._image.count = self._parts.root.count
        if self._parts.lent_changed:
            self._follow_loans()
        self._is_whole = True

    def _pointer(self, slot: int, target: int) -> tuple[int, bytes]:
        slots, targets = np.array([slot], np.int64), np.array([target], np.int64)
        return slot, self._image.block.encode(slots, targets, self._record.address).tobytes()

    def _reading(self, stream: Progress, after: Points, *, is_whole: bool) -> PagedReading:
        record = self._record

        def fetch(offset: int, out: Bytes) -> None:
            span = record.span().part(offset, out.nbytes)
            transfer.read(record.state, stream, span, out, [record], after)

        reading = PagedReading(self._image.block, record.address, fetch)
        if is_whole:
            reading.need(0, self._parts.top)
        return reading

    def _compact(self, extra: int, root_room: int, stream: Progress, after: Points) -> None:
        """It stays in its block if that is about the right size, so that graphs follow."""
        old = self._record
        compaction = Compaction(self._parts, self._reading(stream, after, is_whole=True), root_room)
        needed = compaction.top + extra
        capacity = capacity_for(compaction.kept, needed)
        if (needed + capacity) // 2 <= old.span_bytes <= 4 * capacity:
            spare, _keeper = spare_with([compaction.image(old.address)], old.state, stream)
            copy = Copy(old.span().part(0, compaction.top), spare.span())
            self._write(partial(old.state.submit, stream, Operation([copy], [spare], [old])))
            self._end_views([(0, old.span_bytes)])
        else:
            region = new_block(scope_of(old), self._image, capacity, old.name, stream, False)
            try:
                data = compaction.image(region.address)
                span = region.span().part(0, data.nbytes)
                transfer.write(old.state, stream, span, data, [region], None)
            except BaseException as error:
                abandon(region, error)
                raise
            self._is_whole = False
            self._move_to_block(region)
        compaction.commit()
        self._follow_loans()
        self._is_whole = True

    def _start(self, scope: ScopeRecord, name: str | None, stream: Progress, after: Points) -> None:
        """Everything goes to a new block, with new tables."""
        setting = self._loans.setting()
        parts = Parts(setting.gap, setting.view_alignment)
        edit = self._edit(parts, ())
        capacity = capacity_for(edit.placement.new_pieces, edit.placement.top)
        region = new_block(scope, self._image, capacity, name, stream, False)
        try:
            for offset, data in edit.writes(region.address, scope.state.target.real_pointers):
                array = np.frombuffer(data, np.uint8)
                span = region.span().part(offset, array.nbytes)
                transfer.write(scope.state, stream, span, array, [region], after)
            edit.commit()
            self._parts, self._image.block = parts, MirrorBlock(scope.state.target, parts)
            self._move_to_block(region)
        except BaseException as error:
            abandon(region, error)
            raise
        parts.lent_changed = True
        self._note_changes()

    def _move_to_block(self, region: Region) -> None:
        old, self._record = self._record, region
        self._image.block.nbytes = region.span_bytes
        if not scope_of(region).keeps_dropped:
            region.release_when_dropped(self)
        guards.watch_arrays(region, self._image)
        self._loans.end_with(region)
        if old is not None:
            region.made, region.stack, region.first = old.made, old.stack, old.first or old
            _end(old, "when a push moved the mirror to another block")

    def _end_views(self, ranges: list[tuple[int, int]]) -> None:
        record = self._record
        for view in record.members():
            if isinstance(view, Region) and view.kind == "view" and view.span_bytes:
                offset = view.address - record.address
                if any(start <= offset < end for start, end in ranges):
                    _end(view, "when a push moved, shortened or dropped what it shows")

    def _follow_loans(self) -> None:
        record, parts, token = self._record, self._parts, self._token
        parts.lent_changed = False
        reach = [each for lent in parts.lent.values() for each in regions_of(lent)]
        if token is not None and not set(self._reach).issuperset(reach):
            _end(token, "when a push made the mirror point to other memory")
        if self._image.has_pointers and record.state.target.real_pointers:
            if token is None or token.ended is not None:
                token = self._token = new_view(record, 0, record.element, (0,))
                token.kind, token.label = "", record.label
                attach(token, record)
                token.made = record.made
            reach.append(token)
        self._reach[:] = dict.fromkeys(reach)
        self._loans.end_with(record)

    def _interrupted(self) -> UnsupportedError:
        return UnsupportedError(
            f"{self._record.describe()} was interrupted in a push or a pull, so it no longer knows "
            "where its objects are; push() without arguments writes all of them anew"
        )


def _end(record: Region, reason: str) -> None:
    if record.ended is None:
        record.ended = (sites.caller(), reason)
    release(record)


def new_mirror(
    scope: ScopeRecord, value: Any, dtype: Any, stream: AnyStream, after: After, name: str | None
) -> Mirror[Any]:
    state = scope.state
    scope.require_live()
    state.refuse_while_recording("a mirror")
    progress, points = progress_of(state, stream, scope.home), points_of(state, after)
    value = listed(value)
    spec = spec_of(structs.struct_type_for(value, None) if dtype is None else dtype)
    if spec is None:
        raise ArgumentError(
            f"mirror() needs to know the struct of this {type(value).__name__}: give a class from "
            "@gpu.struct or program.struct(), as in s.mirror(value, Node)"
        )
    schema, is_list = schema_of(spec, state.target.dialect), structs.is_struct_list(as_list(value))
    mirror: Any = Mirror.__new__(Mirror)
    mirror._record, mirror._reach, mirror._lock, mirror._loans = None, [], Lock(), Loans(state)
    mirror._value, mirror._pointee = value, schema.roots if is_list else schema.root
    mirror._image = new_image(schema, 0 if is_list else None, MirrorBlock(state.target, Parts()))
    mirror._start(scope, name, progress, points)
    return mirror  # type: ignore[no-any-return]
