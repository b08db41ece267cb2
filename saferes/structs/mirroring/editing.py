"""One push: the bytes that it writes, and what then changes in the mirror's tables."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

from saferes.errors import ArgumentError
from saferes.native.signals import answer_signals
from saferes.native.zeroed import Zeroed
from saferes.structs.block import GUARD, OUTSIDE, FieldError
from saferes.structs.mirroring import tracing
from saferes.structs.mirroring.drafting import Draft, new_plan
from saferes.structs.mirroring.parts import Doubt, Parts, Piece
from saferes.structs.mirroring.placing import Placing
from saferes.structs.packing.plan import Pointee

_MAX_PADDING = 4096  # Neighbours that are nearer than this go in one copy.
_first = itemgetter(0)


class Edit(Zeroed):
    """`objects` is empty for all that the root reaches."""

    placement: Placing
    lent: list[Any]

    def __init__(
        self, parts: Parts, root: Any, pointee: Pointee, objects: tuple[Any, ...], wrap: Any
    ) -> None:
        self._parts = parts
        apart: list[tuple[Any, Pointee]] = []
        while True:
            plan = self._plan = new_plan(parts, wrap, not objects)
            try:
                unknown = self._draft(root, pointee, objects, apart)
            except FieldError as error:
                raise tracing.refusal(plan, pointee, error) from None
            self.placement = Placing(plan)
            if not self.placement.homeless:
                break
            apart += self.placement.homeless
        if unknown:
            tracing.require_met(plan, unknown)
        self.lent = []
        for draft in self.placement.drafts:
            if draft.old is not None and draft.count != draft.old.piece.count:
                self._require_holder(draft, objects)
            for _, entry in draft.links or ():
                if self._plan.offsets.get(entry) == OUTSIDE:
                    self.lent.append(plan.contents[entry])

    def _draft(
        self, root: Any, pointee: Pointee, objects: tuple[Any, ...], apart: list[Any]
    ) -> list[Any]:
        """Gives the objects that the mirror does not have yet."""
        plan, unknown = self._plan, []
        seen: set[object] = set()
        if not objects:
            plan.meet(root, pointee)
        for value in objects:
            if id(value) not in seen:
                seen.add(id(value))
                known = self._parts.all_of(value)
                if not known:
                    unknown.append(value)
                for part in known:
                    tracing.require_movable(self._parts, part, "Push")
                    plan.draft_over(part)
        for value, struct in apart:
            if (id(value), struct) not in seen:
                seen.add((id(value), struct))
                plan.draft_apart(value, struct)
        plan.finish()
        return unknown

    def _require_holder(self, draft: Draft, objects: tuple[Any, ...]) -> None:
        assert draft.old is not None
        if draft.pointee.is_struct or draft.is_held or draft.old is self._parts.root:
            return
        for value in objects:
            if value is draft.value:
                path = tracing.path_of(self._parts, draft.old)
                raise ArgumentError(f"{path} has a new length. Push the struct that holds it.")

    def writes(self, base: int, real_pointers: bool) -> list[tuple[int, Any]]:
        """Offsets in the block at `base`, with the bytes or arrays to write there."""
        plan, gap = self._plan, self._parts.gap
        ordered = []
        for draft in self.placement.drafts:
            answer_signals()
            start = draft.part.start()
            for offset, entry in draft.links or ():
                word = self._word(entry, start + offset, base, real_pointers)
                plan.scratch.set_integer(draft.at + offset, 8, word)
            ordered.append((start, draft))
        if len(ordered) > 1:
            ordered.sort(key=_first)
        runs: list[tuple[int, Any]] = []
        chunks: list[bytes] = []
        end, follower = 0, -1  # Of the last run, and the index of the piece that may join it.
        for start, draft in ordered:
            zone = b"" if draft.pointee.is_struct else GUARD * gap
            before = zone if start else b""
            start -= len(before)
            piece = draft.part.piece
            if draft.part is piece and piece.index == follower and start - end < _MAX_PADDING:
                chunks.append(bytes(start - end))
            else:
                chunks = []
                runs.append((start, chunks))
            chunks.append(before)
            end = start + len(before) + draft.nbytes()
            if draft.is_large:
                data = plan.pointees[draft.entry].device_bytes(plan.contents[draft.entry])
                chunks = []
                runs += [(start + len(before), data), (end, chunks)]
            elif draft.nbytes():
                chunks.append(plan.scratch.bytes_from(draft.at, draft.nbytes()))
            chunks.append(zone)
            end, follower = end + len(zone), piece.index + 1 if draft.part is piece else -1
        writes = []
        for start, data in runs:
            data = b"".join(data) if type(data) is list else data
            if len(data):
                writes.append((start, data))
        return writes

    def _word(self, entry: int, slot: int, base: int, real_pointers: bool) -> int:
        if self._plan.offsets.get(entry) == OUTSIDE:
            address: int = self._plan.contents[entry].address
            return address
        home = self.placement.home(entry)
        assert home is not None
        return base + home.start() if real_pointers else home.start() - slot - 1

    def commit(self) -> list[Piece]:
        """Gives the pieces whose views would now be wrong."""
        parts, placement = self._parts, self.placement
        doubted: list[Doubt] = []
        stale: list[Piece] = []
        for draft in placement.drafts:
            self._relink(draft, doubted)
        if placement.forwards:
            tracing.forward_links(parts, placement.forwards, doubted)
        for part in placement.gone:
            parts.forget(part)
            if part is part.piece:
                doubted.append((part.piece, None))
            elif part.piece.inner is not None:
                del part.piece.inner[part.offset, part.pointee]
        for piece in placement.new_pieces:
            parts.pieces.append(piece)
            parts.starts.append(piece.at)
            if not piece.referrers:
                doubted.append((piece, None))
        parts.top = placement.top
        if parts.root is None:
            parts.root = parts.pieces[0]
        for draft in placement.drafts:
            if draft.part.value is not draft.value:
                parts.forget(draft.part)
                parts.remember(draft.part, draft.value)
            piece = draft.part.piece
            if draft.part is piece:
                if draft.count < piece.count:
                    stale.append(piece)
                piece.count, piece.shape = draft.count, self._plan.shapes.get(draft.entry)
        for part in placement.new_parts:
            part.piece.add_inner(part)
            parts.remember(part, part.value)
        for part in placement.promoted.values():
            parts.promote(part)
        return stale + parts.drop_unreached(doubted) if doubted else stale

    def _relink(self, draft: Draft, doubted: list[Doubt]) -> None:
        parts, plan, part = self._parts, self._plan, draft.part
        piece, written = part.piece, set()
        for offset, entry in draft.links or ():
            slot = part.offset + offset
            written.add(slot)
            if plan.offsets.get(entry) == OUTSIDE:
                parts.lend(piece, slot, plan.contents[entry], doubted)
            else:
                home = self.placement.home(entry)
                assert home is not None
                parts.link(piece, slot, home, doubted)
        if piece.links is None or (part is piece and len(piece.links) == len(written)):
            return
        for slot in list(piece.links) if part is piece else tracing.slots_of(part):
            if slot not in written:
                parts.unlink(piece, slot, doubted)
