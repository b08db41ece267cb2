"""Follows a mirror's pointers: where they lie, where they must lead, and their paths."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from saferes.errors import ArgumentError
from saferes.structs import paths
from saferes.structs.block import FieldError
from saferes.structs.ctype import Struct
from saferes.structs.mirroring.drafting import MirrorPlan
from saferes.structs.mirroring.parts import Doubt, Part, Parts, Piece
from saferes.structs.packing.arrays import InlineListCodec, ListPointee
from saferes.structs.packing.graphs import refused, steps_to_fault
from saferes.structs.packing.plan import Codec, Pointee
from saferes.structs.packing.pointers import PointerCodec
from saferes.structs.packing.reading import BlockReading
from saferes.structs.packing.records import StructCodec

Slots = list[tuple[int, PointerCodec | None]]  # Row lengths and tags have no codec.


def _pointers_in(codec: Codec) -> Slots:
    if isinstance(codec, PointerCodec):
        return [(0, codec)]
    if isinstance(codec, InlineListCodec):
        inner = _pointers_in(codec.codec)
        return [(n * codec.step + at, each) for n in range(codec.count) for at, each in inner]
    if not isinstance(codec, StructCodec):
        return []
    if codec.slots is None:
        given = [(f.offset + at, each) for f in codec.fields for at, each in _pointers_in(f.codec)]
        codec.slots = given + [(offset, None) for offset in codec.row_measures]
    return codec.slots


def pointers_of(part: Part) -> Iterator[tuple[int, PointerCodec | None]]:
    """With their offsets in the piece."""
    pointee = part.pointee
    is_list = isinstance(pointee, ListPointee)
    inner = _pointers_in(pointee.codec if isinstance(pointee, ListPointee) else pointee)
    for index in range(part.piece.count if is_list and inner else 1):
        for at, codec in inner:
            yield part.offset + index * pointee.size + at, codec


def slots_of(part: Part) -> list[int]:
    return [slot for slot, _ in pointers_of(part)]


def forwarded(
    parts: Parts, forwards: dict[Part, Part], reading: BlockReading
) -> Iterator[tuple[int, int]]:
    """Each pointer on the device that leads to a struct that moves, with its new target."""
    moves: dict[int, list[Part]] = {}
    for part in forwards:
        moves.setdefault(part.start(), []).append(part)
    for piece in parts.pieces:
        for slot, codec in pointers_of(piece):
            reading.need(piece.at + slot, 8)
            target = reading.target_of(piece.at + slot)
            linked = (piece.links or {}).get(slot)
            for part in moves.get(target, ()):
                # A list, its first struct and that one's first member have the same address.
                if linked is not None and linked.start() == target:
                    is_meant = linked is part
                else:
                    is_meant = codec is not None and codec.forms.leads_to(part.pointee)
                if is_meant:
                    yield piece.at + slot, forwards[part].start()


def forward_links(parts: Parts, forwards: dict[Part, Part], doubted: list[Doubt]) -> None:
    for holder in {holder for part in forwards for holder in part.piece.referrers or ()}:
        for slot, target in list((holder.links or {}).items()):
            if target is not None and target in forwards:
                parts.link(holder, slot, forwards[target], doubted)


def _root_name(root: Pointee) -> str:
    assert isinstance(root.item, Struct)
    return paths.root_name(root.item.name)


def steps_to(parts: Parts, part: Part) -> list[str]:
    way = parts.way_to(part.piece)
    steps = [_root_name(parts.root.pointee) if way else "<unreached>"]
    for holder, piece in pairwise(way):
        slot, target = next(
            (slot, each)
            for slot, each in (holder.links or {}).items()
            if each and each.piece is piece
        )
        steps += _steps_in(holder, slot)
        if target is not piece:  # The path goes on from the piece, which only that part leads to.
            steps.append(".<around it>")
    if part is not part.piece:
        steps += _steps_in(part.piece, part.offset, part.pointee.item)
    return steps


def _steps_in(piece: Piece, offset: int, until: Any = None) -> list[str]:
    return paths.steps_in(piece.pointee.item, not piece.pointee.is_struct, offset, until)


def path_of(parts: Parts, part: Part) -> str:
    return paths.joined(steps_to(parts, part))


def refusal(plan: MirrorPlan, root: Pointee, error: FieldError) -> ArgumentError:
    def part_of(entry: int) -> Part | None:
        return plan.parts.home(plan.values[entry], plan.pointees[entry], None)

    def is_start(entry: int) -> bool:
        return entry == 1 if plan.is_whole else entry in plan.given

    entry, steps = steps_to_fault(plan, is_start)
    part = None if plan.is_whole else part_of(entry)
    return refused((steps_to(plan.parts, part) if part else [_root_name(root)]) + steps, error)


def require_movable(parts: Parts, part: Part, verb: str) -> None:
    """A list or text cannot move alone, since other fields count it and its rows."""
    if not (part.pointee.is_struct or part.pointee.is_array or part is parts.root):
        path = path_of(parts, part)
        raise ArgumentError(f"{path} is a list or text. {verb} the struct that holds it.")


def not_in_mirror(value: object) -> ArgumentError:
    if isinstance(value, list | tuple | set) and not hasattr(value, "_fields"):
        return ArgumentError(
            f"this {type(value).__name__} is not in the mirror. "
            "Give the objects one by one, as in push(*objects)."
        )
    fixed = " For an array of a fixed size, push its struct." * isinstance(value, np.ndarray)
    return ArgumentError(
        f"this {type(value).__name__} is not in the mirror: it is new, or it was dropped. "
        f"To add it, push an object that is in the mirror and that leads to it.{fixed}"
    )


def require_met(plan: MirrorPlan, values: list[Any]) -> None:
    met = set(map(id, plan.values[1:]))
    for value in values:
        if id(value) not in met:
            raise not_in_mirror(value)
