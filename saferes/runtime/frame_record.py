"""The records of an arena, its frames, and the buffers that are cut from them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from saferes.backends.protocol import NOWHERE
from saferes.errors import ArgumentError, OutOfMemoryError
from saferes.lifetime import sites
from saferes.lifetime.record import Account, attach
from saferes.lifetime.stats import show_bytes
from saferes.runtime import guards
from saferes.runtime.allocator import Block
from saferes.runtime.context import Context, Spec
from saferes.runtime.recording import Recording
from saferes.runtime.region import Region
from saferes.runtime.slabs import Slabs, Stack

_IMMOVABLE = "its memory goes back with its frame; copy it: outer.empty(…).copy_from(buffer)"


class Carved(Region):
    """What it can look up, it does not store, since a frame makes one in under a microsecond."""

    __slots__ = ("address", "ended", "made", "memory", "owner", "spec", "token")
    immovable = _IMMOVABLE

    def __init__(self) -> None:
        self.owner = self.ended = self.token = None
        self.place(NOWHERE, 0)

    def _ignore(self, value: object) -> None:
        pass

    tree: Any = property(lambda self: self.spec.context, _ignore)
    nbytes: Any = property(lambda self: self.spec.nbytes)
    account: Any = property(lambda self: self.owner, _ignore)
    block: Any = property(lambda self: self.spec.context.device_memory.blocks.get(self.memory))

    def dispose(self) -> None:
        with self.tree.lock:
            if (block := self.block) is not None:
                self.retire(block)


class ArenaRecord(Account):
    tree: Context
    advice = "To keep its data, copy it to a buffer of an outer scope."

    def __init__(self, slabs: Slabs) -> None:
        super().__init__("arena")
        self.slabs = slabs
        self.innermost: dict[Hashable, FrameRecord] = {}  # By thread, task or recording.
        self.kept: dict[Recording, Stack] = {}  # For graphs.
        self.peak_used = 0

    def used(self) -> int:
        total = 0
        for frame in self.innermost.values():
            total += frame.below + frame.cursor - frame.memory.address
        if total > self.peak_used:
            self.peak_used = total
        return total

    def trim(self) -> None:
        self.slabs.drop_idle()
        for frame in self.innermost.values():
            if frame.recording is None:
                self.slabs.drop(frame.slab_stack, frame.index + 1)

    def spare_bytes(self) -> tuple[int, int, int]:
        with self.tree.lock:
            return 0, max(0, self.slabs.reserved - self.used()), 0

    def dispose(self) -> None:
        with self.tree.lock:
            self.tree.trimmers.pop(self, None)
            while self.kept:
                self.slabs.drop(self.kept.popitem()[1])
            self.slabs.drop_idle()

    def forget_recording(self, recording: Recording) -> None:
        with self.tree.lock:
            if (stack := self.kept.pop(recording, None)) is not None:
                self.slabs.drop(stack)


class FrameRecord(Account):
    """A position in a stack of slabs. An inner frame starts from its outer one's."""

    tree: Context
    advice = "To keep it, allocate it from an outer scope."
    immovable = "frames end in the order in which they nest"
    kind = "frame"
    slab_stack: Stack
    outer: FrameRecord | None = None
    recording: Recording | None = None
    __slots__ = (
        "arena",
        "below",
        "cursor",
        "end",
        "fast_end",
        "fresh",
        "index",
        "inner",
        "is_open",
        "key",
        "made",
        "memory",
        "slab_stack",
        "tree",
    )

    def __init__(self, arena: ArenaRecord, key: Hashable) -> None:
        super().__init__("frame")
        self.inner: FrameRecord | None = None
        self.index = -1  # Of its slab.
        self.memory = NOWHERE
        self.cursor = self.end = 0  # Addresses in that slab.
        self.fast_end = 0  # `end`, or 0 while allocations need more than a bump.
        self.below = 0  # The bytes used in earlier slabs.
        self.is_open = False
        self.fresh: list[Carved] = []  # Not yet among the children.
        self.arena = arena
        self.key = key

    def open(self, recording: Recording | None, name: str | None) -> None:
        """Needs the lock."""
        arena, context = self.arena, self.arena.tree
        outer = arena.innermost.get(self.key)
        attach(self, outer or arena, name)
        self.recording = recording
        if outer is not None:
            self.outer, self.slab_stack = outer, outer.slab_stack
            self.take_position(outer)
            outer.inner, outer.fast_end = self, 0
        elif recording is not None:
            self.slab_stack = arena.kept.setdefault(recording, Stack())
        else:
            self.slab_stack = arena.slabs.idle.pop() if arena.slabs.idle else Stack()
        self.is_open = True
        arena.innermost[self.key] = self
        context.uncharged[self] = None
        if self.index < 0 and self.slab_stack.slabs:
            self._enter_slab(0)
        self._allow_bumps()

    def take_position(self, other: FrameRecord) -> None:
        self.index, self.memory, self.below = other.index, other.memory, other.below
        self.cursor, self.end = other.cursor, other.end

    def _enter_slab(self, index: int) -> None:
        self.below += self.cursor - self.memory.address
        self.index, self.memory = index, self.slab_stack.slabs[index].memory
        self.cursor = self.memory.address
        self.end = self.cursor + self.memory.nbytes

    def _allow_bumps(self) -> None:
        plain = self.recording is None and self.inner is None and self.ended is None
        self.fast_end = self.end if plain and not self.tree.debug else 0

    def carve(self, record: Carved, spec: Spec, name: str | None) -> None:
        """Waits, if that may make room."""
        context = self.tree
        margin = guards.margin(context) if context.debug and spec.nbytes else 0
        step = spec.step + 2 * margin
        record.spec, record.recording = spec, self.recording
        spare: Block | None = None
        try:
            while True:
                with context.lock:
                    self._require_innermost()
                    if self.cursor + step > self.end:
                        spare = self._advance(step, spare)
                    if self.cursor + step <= self.end:
                        if step:
                            record.place(self.memory, self.cursor + margin)
                        self.cursor += step
                        attach(record, self, name)
                        break
                spare = context.allocate(context.device_memory, step, exact=True)
        except (_Full, OutOfMemoryError) as error:
            with context.lock:
                used = self.below + self.cursor - self.memory.address
                self.arena.slabs.note_failure(self.slab_stack, used, step)
            if isinstance(error, _Full):
                raise context.out_of_memory(spec.nbytes, str(error)) from None
            raise
        finally:
            if spare is not None:
                with context.lock:
                    context.device_memory.give_back(spare, cache=False)
        if margin:
            guards.surround(record)
        context.after_release()

    def _require_innermost(self) -> None:
        self.require_live()
        if self.inner is not None:
            raise ArgumentError(
                f"only the innermost frame can allocate: {self.describe()}, made at "
                f"{sites.show(self.made)}, has an open frame inside it, made at "
                f"{sites.show(self.inner.made)}"
            )

    def _advance(self, step: int, spare: Block | None) -> Block | None:
        """Move to a slab with room, if one can be had at once. Gives `spare` if it is unused."""
        slabs, stack, context = self.arena.slabs, self.slab_stack, self.tree
        following = self.index + 1
        if following < len(stack.slabs) and stack.slabs[following].memory.nbytes >= step:
            self._enter_slab(following)
            self._allow_bumps()
            return spare
        if self.recording is None:
            if self.cursor == self.memory.address and self.index == 0:
                self._leave_first_slab()
                following = 0
            slabs.drop(stack, following)
        if step > slabs.room():
            self.arena.trim()
        if step > slabs.room():
            assert slabs.limit is not None
            in_use = show_bytes(self.arena.used())
            reason = f"the arena's limit is {show_bytes(slabs.limit)}, and its frames use {in_use}"
            raise _Full(reason)
        used = self.below + self.cursor - self.memory.address
        size = slabs.padded(step, max(used // 2, stack.high * 5 // 4 if not following else 0))
        slab = spare or context.device_memory.take(size, exact=True)
        if slab is not None:
            slabs.add(stack, following, slab)
            self._enter_slab(following)
            self._allow_bumps()
        return None

    def _leave_first_slab(self) -> None:
        """Nothing has been cut from it, by this frame or any outer one."""
        frame: FrameRecord | None = self
        while frame is not None:
            frame.index, frame.memory = -1, NOWHERE
            frame.cursor = frame.end = frame.fast_end = 0
            frame = frame.outer

    def charge_late(self) -> None:
        if fresh := self.fresh:
            self.children.update(dict.fromkeys(fresh))
            self.fresh = []
            self.created["buffer"] = self.created.get("buffer", 0) + len(fresh)
            self.charge(sum([record.spec.nbytes for record in fresh]))

    def expire(self) -> None:
        self.fast_end = 0
        context, fresh = self.tree, self.fresh
        if self.is_open:
            used = self.below + self.cursor - self.memory.address
            if used > self.slab_stack.high:
                self.slab_stack.high = used
            self.arena.used()
        if fresh and (self.children or context.tracking):
            self.charge_late()
        elif fresh:
            self.sweep()
        context.uncharged.pop(self, None)

    def sweep(self) -> None:
        """Release buffers that nothing depends on, without entering them as children."""
        assert self.ended is not None
        fresh, ending, nbytes = self.fresh, (self.ended[0], self.ended[1] or self), 0
        for record in fresh:
            record.ended = ending
            record.token = record.owner = None
            nbytes += record.spec.nbytes
        self.fresh = []
        self.created["buffer"] = self.created.get("buffer", 0) + len(fresh)
        for other in self.tree.uncharged:
            if other is not self:
                other.charge_late()
        account: Account | None = self
        while account is not None:
            if (held := account.held + nbytes) > account.peak:
                account.peak = held
            account = account.account

    def dispose(self) -> None:
        arena, outer, context = self.arena, self.outer, self.tree
        with context.lock:
            if not self.is_open:
                return
            if outer is not None:
                arena.innermost[self.key] = outer
                if context.holds and any(slab.holds for slab in self.slab_stack.slabs):
                    outer.take_position(self)  # Another library holds part of what this used.
                outer.inner = None
                outer._allow_bumps()
                self.is_open = False
                return
            arena.innermost.pop(self.key, None)
            self.is_open = False
            if arena.ended is not None:
                arena.slabs.drop(self.slab_stack)
            elif self.recording is None:
                arena.slabs.put_back(self.slab_stack, arena.peak_used)


class _Full(Exception):
    """Carries the reason out of the lock, where the report can be made."""
