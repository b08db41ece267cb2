"""The records of an arena, its frames, and the buffers that are cut from them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from saferes.errors import ArgumentError, OutOfMemoryError
from saferes.lifetime import sites
from saferes.lifetime.record import Account, attach, dropped
from saferes.lifetime.release import abandon, release_dropped
from saferes.runtime.memory import guards
from saferes.runtime.memory.allocation import ScopeRecord
from saferes.runtime.memory.allocator import Block
from saferes.runtime.memory.region import Region, take_block
from saferes.runtime.memory.shortage import out_of_memory
from saferes.runtime.memory.slabs import Slabs, SlabStack
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.progress import Progress
from saferes.runtime.ordering.recording import Recording
from saferes.runtime.ordering.usage import Ordered, Usage


class FrameRegion(Region):
    """It is ordered by itself while it lives, and through its slab before and after."""

    immovable = (
        "its memory goes back with its frame; allocate it from an outer scope, or copy a buffer "
        "with outer.empty(…).copy_from(buffer)"
    )
    recording: Recording | None  # The graph that keeps its frame's memory.
    arena: ArenaRecord
    has_own_block: bool

    def first_usage(self) -> Usage:
        usage = Usage.__new__(Usage)
        if self.block is not None:
            usage.absorb(self.block.usage)
        return usage

    def stand_in(self, recording: object) -> Ordered | None:
        return (self.block or Ordered()) if self.recording is recording else None

    def hand_on_usage(self) -> None:
        if self.usage is not None and self.block is not None:
            self.block.usage.absorb(self.usage)

    def kept_by_export(self) -> tuple[object, int]:
        block = self.block
        return (block, block.memory.nbytes) if block and block.orphaned else (self, self.span_bytes)

    def dispose(self) -> None:
        lock = self.state.lock
        lock.enter()
        try:
            if self.guarded is not None and self.recording is None:
                guards.poison_freed(self)
            self.hand_on_usage()
            block = self.block
            if block is None:
                return
            if self.has_own_block:
                self.has_own_block = False
                if self.recording is None:
                    self.state.device_memory.give_back(block)
                elif (kept := self.arena.kept.get(self.recording)) is not None:
                    kept.apart[block] = False
            elif self.export_count and 2 * self.span_bytes <= block.memory.nbytes:
                self.arena.exporting_lines.add(self.made)
        finally:
            lock.leave()


class ArenaRecord(Account):
    advice = "To keep it, allocate it from an outer scope, or end the arena later."

    def __init__(self, state: SessionState, slabs: Slabs) -> None:
        super().__init__("arena")
        self.state = state
        self.slabs = slabs
        self.innermost: dict[Hashable, FrameRecord] = {}  # By thread, task or recording.
        self.kept: dict[Recording, SlabStack] = {}  # For graphs.
        # Each has made a buffer whose export kept a much larger slab. Their next get none.
        self.exporting_lines: set[sites.Site] = set()

    def spare_bytes(self) -> tuple[int, int, int]:
        apart = [block for stack in list(self.kept.values()) for block in list(stack.apart)]
        unused = max(0, self.slabs.reserved - self.slabs.used)
        return 0, unused + sum(block.memory.nbytes for block in apart), 0

    def dispose(self) -> None:
        with self.state.lock:
            self.state.trimmers.pop(self, None)
            while self.kept:
                self.slabs.drop_kept(self.kept.popitem()[1])
            self.slabs.trim()

    def forget_recording(self, recording: Recording) -> None:
        with self.state.lock:
            if (stack := self.kept.pop(recording, None)) is not None:
                self.slabs.drop_kept(stack)


class FrameRecord(ScopeRecord):
    """It chooses its slabs at its first allocation, which may tell what stream they are for."""

    advice = "To keep it, allocate it from an outer scope."
    immovable = "frames end in the order in which they nest"
    arena: ArenaRecord
    key: Hashable
    outer: FrameRecord | None
    inner: FrameRecord | None
    recording: Recording | None
    stream: object  # The handle of `home`, which must not go while the frame is open.
    is_open: bool
    _slab_stack: SlabStack | None
    _outer_stack: SlabStack | None  # It may go on from where that has got to.
    _start_index: int
    _start_offset: int
    _start_used: int
    _used_apart: int

    def open(self, arena: ArenaRecord, key: Hashable, name: str | None) -> None:
        self.set_up("frame")
        self.state, self.arena, self.key, self.keeps_dropped = arena.state, arena, key, True
        outer = arena.innermost.get(key)
        attach(self, arena if outer is None else outer, name)
        self.state.lock.enter()
        try:
            self.require_live()
            self.is_open = True
            if outer is not None:
                self.outer, outer.inner = outer, self
                self._outer_stack = outer._slab_stack or outer._outer_stack
            elif self.recording is not None:
                self._outer_stack = arena.kept.setdefault(self.recording, SlabStack())
            arena.innermost[key] = self
        finally:
            self.state.lock.leave()

    def new_region(self) -> Region:
        region = FrameRegion.__new__(FrameRegion)
        region.recording, region.home, region.arena = self.recording, self.home, self.arena
        return region

    def provide(
        self, region: Region, name: str | None, stream: Progress | None, is_named: bool
    ) -> None:
        state = self.state
        if dropped:
            release_dropped()
        margin = guards.margin(region)
        step = ((region.span_bytes + state.alignment - 1) & -state.alignment) + 2 * margin
        if self.home is not None:
            stream = state.stream_or_default(self.home)
        elif not is_named:
            stream = None
        lines = self.arena.exporting_lines
        is_apart = state.exact or region.image is not None
        if step and (is_apart or (lines and self.recording is None and sites.caller() in lines)):
            self._give_own_block(region, step, margin, stream)
        elif not self._cut(region, step, margin, stream):
            self._grow_and_cut(region, step, margin, stream)
        region.nbytes = region.span_bytes
        try:
            attach(region, self, name)
        except BaseException as error:
            abandon(region, error)
            region.dispose()
            raise
        if margin:
            guards.surround(region, self.recording is not None)

    def _give_own_block(self, region: Any, step: int, margin: int, stream: Progress | None) -> None:
        state, slabs, nbytes = self.state, self.arena.slabs, region.span_bytes + 2 * margin
        self._require_innermost()
        counted = step if state.exact and region.image is None else 0  # As if it had been cut.
        if slabs.limit is not None and counted and slabs.used + counted > slabs.limit:
            raise out_of_memory(state, region.span_bytes, slabs.limit_reached())
        kept = None if self.recording is None else self.arena.kept[self.recording]
        with state.lock:
            block = None if kept is None else kept.take_apart(region.image or nbytes)
        if block is None:
            block = take_block(state, state.device_memory, nbytes, False, stream, region.image)
        with state.lock:
            region.block, region.has_own_block = block, True
            if kept is not None:
                kept.apart[block] = True
            if self.is_open:  # Else another thread has ended it meanwhile.
                self._count_apart(counted)
        region.place(block.memory, block.memory.address + margin)

    def _count_apart(self, nbytes: int) -> None:
        """Both change in one step, which no interrupt can split."""
        slabs = self.arena.slabs
        self._used_apart, slabs.used = self._used_apart + nbytes, slabs.used + nbytes
        slabs.peak = max(slabs.peak, slabs.used)

    def _cut(self, region: Region, step: int, margin: int, stream: Progress | None) -> bool:
        """False if the slab has no room."""
        self.state.lock.enter()
        try:
            self._require_innermost()
            if not step:
                return True
            stack = self._slab_stack
            if stack is None:
                stack = self._choose_stack(stream)
            if step > stack.room():
                return False
            region.block = slab = stack.slabs[stack.index]
            region.place(slab.memory, slab.memory.address + stack.offset + margin)
            if len(self.state.streams) > 1:  # Later, the slab may have its neighbours' uses too.
                region.usage = region.first_usage()
            self.arena.slabs.move(stack, stack.index, stack.offset + step, stack.used + step)
            return True
        finally:
            self.state.lock.leave()

    def _require_innermost(self) -> None:
        self.require_live()
        if self.inner is not None:
            raise ArgumentError(
                f"only the innermost frame can allocate: {self.describe()}, made at "
                f"{sites.show(self.made)}, has an open frame inside it, made at "
                f"{sites.show(self.inner.made)}. Allocate from that one, or end it first. In "
                "place of copy(), use its empty() or image(), and then copy_from()"
            )

    def _choose_stack(self, stream: Progress | None) -> SlabStack:
        slabs, stack = self.arena.slabs, self._outer_stack
        if stack is not None and stream is not None and self.recording is None:
            is_foreign = stack.stream is not stream or stack.holds_up(stream, True)
            if is_foreign and slabs.has_room_for_twin(stack):
                stack = None
        if stack is None:
            stack = slabs.take(stream, self.home is not None)
            stack.frame, stack.stream = self, stream or self.state.default
        self._start_index, self._start_offset = stack.index, stack.offset
        self._start_used = stack.used
        self._slab_stack = stack
        return stack

    def _grow_and_cut(
        self, region: Region, step: int, margin: int, stream: Progress | None
    ) -> None:
        """Waits, if that may make room."""
        state, stack = self.state, self._slab_stack
        spare: list[Block] = []
        try:
            while True:
                assert stack is not None
                if not self._advance_locked(stack, step, spare):
                    spare.append(take_block(state, state.device_memory, step, True, stack.stream))
                elif self._cut(region, step, margin, stream):
                    break
        except (_ArenaFull, OutOfMemoryError) as error:
            with state.lock:
                assert stack is not None
                self.arena.slabs.note_failure(stack, step)
            if isinstance(error, _ArenaFull):
                raise out_of_memory(state, region.span_bytes, str(error)) from None
            raise
        finally:
            with state.lock:
                while spare:
                    state.device_memory.give_back(spare.pop(), False)
        state.after_release()

    def _advance_locked(self, stack: SlabStack, step: int, spare: list[Block]) -> bool:
        self.state.lock.enter()
        try:
            self._require_innermost()
            return self._advance(stack, step, spare)
        finally:
            self.state.lock.leave()

    def _advance(self, stack: SlabStack, step: int, spare: list[Block]) -> bool:
        """Move to a slab with room, if one can be had at once."""
        slabs = self.arena.slabs
        if step <= stack.room():  # Another thread that shares the frame has seen to it.
            return True
        following = stack.index + 1 if stack.slabs else 0
        if following >= len(stack.slabs) or stack.slabs[following].memory.nbytes < step:
            if self.recording is None:
                following = following if stack.index or stack.offset else 0
                slabs.drop(stack, following)
            if step > slabs.room():
                slabs.trim()
            if step > slabs.room():
                raise _ArenaFull(slabs.limit_reached())
            wanted = max(stack.used // 2, 0 if following else stack.high * 5 // 4)
            size = slabs.padded(step, wanted)
            slab = spare.pop() if spare else self.state.device_memory.take(size, stack.stream)
            if slab is None:
                return False
            slabs.add(stack, following, slab)
        slabs.move(stack, following, 0, stack.used)
        return True

    def dispose(self) -> None:
        self.state.lock.enter()
        try:
            if self.is_open:
                self._leave_stack()
                self._close()
        finally:
            self.state.lock.leave()

    def _leave_stack(self) -> None:
        slabs, stack = self.arena.slabs, self._slab_stack
        if self._used_apart:
            self._count_apart(-self._used_apart)
        if stack is None:
            return
        if stack.frame is self:
            slabs.put_back(stack)
        elif stack is self._outer_stack and not (self.state.exports and stack.is_exported()):
            slabs.move(stack, self._start_index, self._start_offset, self._start_used)
        self._slab_stack = None

    def _close(self) -> None:
        innermost, outer = self.arena.innermost, self.outer
        if outer is None:
            innermost.pop(self.key, None)
        else:
            innermost[self.key] = outer
            outer.inner = None
        self.is_open, self.outer, self.stream = False, None, None


class _ArenaFull(Exception):
    """Carries the reason out of the lock, where the report can be made."""
