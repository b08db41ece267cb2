"""Gives host objects what a pull found. Only what differs is assigned."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from saferes.errors import ArgumentError
from saferes.structs import host_objects, kinds, unions, values
from saferes.structs.block import FieldError
from saferes.structs.mirroring import tracing
from saferes.structs.mirroring.parts import Part
from saferes.structs.mirroring.pulling import Findings, FoundItems, FoundLeaf
from saferes.structs.packing.arrays import ArrayPointee
from saferes.structs.packing.numbers import InlineArrayCodec
from saferes.structs.packing.plan import bytes_of
from saferes.structs.packing.records import FieldCodec, StructCodec, field_of

_ABSENT = object()


class Assignment:
    """Making it changes nothing. An object that cannot change is replaced, if it lies by value."""

    def __init__(self, findings: Findings, given: Sequence[Part]) -> None:
        self.findings, self.parts, self.given = findings, findings.parts, set(given)
        self.steps: list[Callable[[], object]] = []
        self.changed: set[Part] = set()
        self.hosts: dict[Any, Any] = {}  # The new host object of a part, or of what was found.
        for part in findings.structs:
            if part.value is None:
                assert isinstance(part.pointee, StructCodec)
                self.hosts[part] = object.__new__(part.pointee.spec.cls)
        for part in reversed(findings.structs):  # What it holds by value may have been replaced.
            self._struct(part)
        for part in given:
            key = (part.start(), part.piece.count, part.pointee)
            if not part.pointee.is_struct and self._host(findings.arrays[key]) is not part.value:
                raise self._cannot_change(part)

    def commit(self) -> None:
        self.findings.commit()
        for found, value in self.hosts.items():
            part = found if isinstance(found, Part) else found.piece
            if part is not None and part.value is not value:
                self.parts.forget(part)
                self.parts.remember(part, value)

    def assign(self) -> None:
        """This runs the user's own code, so the tables are right before it."""
        for step in self.steps:
            step()

    def _struct(self, part: Part) -> None:
        struct, found = part.pointee, self.findings.structs[part]
        assert isinstance(struct, StructCodec)
        old = part.value
        changes = {}
        for field in struct.fields:
            was = _ABSENT if old is None else _field_or_absent(struct, old, field)
            now = self._field(field, was, found[field.name], struct)
            if now is was:
                continue
            if not _is_read_only(old, field.name):
                changes[field.name] = now
            elif not self._is_as_read(found[field.name], was, now):
                raise self._cannot_set(part, field.name, "it is a property without a setter")
        target = self.hosts.get(part, old)
        if struct.overlap is not None:
            changes |= _union_changes(struct, target, found)
        if not changes:
            return
        is_by_value = part is not part.piece and not part.pointers and part not in self.given
        if _is_view(old) and old.dtype.kind == "f":
            self.steps.append(partial(np.copyto, old, _replaced(struct, old, changes), "unsafe"))
            return
        if old is not None and _is_immutable(old):
            if not is_by_value:
                raise self._cannot_change(part)
            self.hosts[part] = _replaced(struct, old, changes)
            return
        if old is not None and is_by_value and self.parts.is_repeated(old):
            target = self.hosts[part] = copy.copy(old)
        self.changed.add(part)
        self.steps.append(partial(self._assign, part, target, changes))

    def _is_as_read(self, found: Any, was: Any, now: Any) -> bool:
        """A property may give a new object each time, which is not the one that was pushed."""
        if isinstance(found, Part):
            return now is found.value and found not in self.changed
        if isinstance(found, FoundItems):
            return found.piece is not None and now is found.piece.value
        if not isinstance(found, FoundLeaf):
            return False
        is_filled = isinstance(now, np.ndarray) and _memory_of(now) == _memory_of(was)
        return is_filled or np.array_equal(np.ravel(was), np.ravel(found.value))

    def _field(self, field: FieldCodec, was: Any, found: Any, struct: StructCodec) -> Any:
        if isinstance(found, Part | FoundItems | FoundLeaf):
            return self._host(found, was)
        kind = struct.spec.fields[field.name].kind
        if not isinstance(kind, kinds.Number | kinds.InlineNumbers) or was is _ABSENT:
            return found
        if type(was) is type(found) and isinstance(found, int | float) and was == found:
            return was
        size = struct.item.members[field.position].type.size  # type: ignore[union-attr]
        with suppress(FieldError):
            if bytes_of(field.codec, size, was) == bytes_of(field.codec, size, found):
                return was
        if isinstance(field.codec, InlineArrayCodec) and isinstance(was, str):
            return bytes(found).partition(b"\0")[0].decode(errors="surrogateescape")
        if isinstance(was, np.ndarray) and was.shape == np.shape(found) and was.ndim:
            new = np.array(found, (kind if isinstance(kind, kinds.Number) else kind.item).dtype)
            if not _is_view(was) or not np.can_cast(new.dtype, was.dtype, "same_kind"):
                return new
            self.steps.append(partial(np.copyto, was, new))
            return was
        if type(was) in (list, tuple):
            return type(was)(_like(was, found.tolist() if isinstance(found, np.ndarray) else found))
        return found.copy() if isinstance(found, np.ndarray) else _like(was, found)

    def _host(self, found: Any, was: Any = _ABSENT) -> Any:
        if isinstance(found, Part):
            return self.hosts.get(found, found.value)
        if not isinstance(found, FoundItems | FoundLeaf):
            return found
        if found not in self.hosts:
            is_list = isinstance(found, FoundItems)
            self.hosts[found] = self._list(found, was) if is_list else self._leaf(found)  # type: ignore[arg-type]
        return self.hosts[found]

    def _list(self, found: FoundItems, was: Any) -> Any:
        old = found.piece.value if found.piece else was if found.is_inline else None
        earlier = list(old) if isinstance(old, Sequence | np.ndarray) else None
        padded = [*(earlier or ()), *[_ABSENT] * len(found.items)]
        items = [self._host(item, each) for item, each in zip(found.items, padded, strict=False)]
        if earlier is not None and list(map(id, earlier)) == list(map(id, items)):
            return old
        is_matrix = isinstance(old, np.ndarray) and old.ndim > 1 and len(old) == len(items)
        if is_matrix and all(map(np.shares_memory, items, earlier or ())):
            return old  # Its rows are views, which are written in place.
        if found.is_inline or not isinstance(old, MutableSequence):
            return items
        self.steps.append(partial(_refill, old, items))
        return old

    def _leaf(self, found: FoundLeaf) -> Any:
        old, new, pointee = found.piece and found.piece.value, found.value, found.pointee
        if not isinstance(pointee, ArrayPointee):
            return old if type(old) is type(new) and old == new else new
        with suppress(FieldError):
            array, read = values.array_of(pointee.number, old), values.array_of(pointee.number, new)
            if array.size == read.size:
                is_view = np.may_share_memory(array, values.array_of(pointee.number, old))
                if is_view and array.flags.writeable:
                    self.steps.append(partial(values.copy_fields, array, read.reshape(array.shape)))
                    return old
                data = partial(values.device_bytes, item=pointee.number, item_size=pointee.size)
                if np.array_equal(data(array), data(read)):
                    return old
                if isinstance(old, MutableSequence):
                    items = new if pointee.as_list else read.reshape(array.shape).tolist()
                    self.steps.append(partial(_refill, old, _like(list(old), items)))
                    return old
        return new.copy() if isinstance(new, np.ndarray) else new  # A view would keep the block.

    def _assign(self, part: Part, target: Any, changes: dict[str, Any]) -> None:
        if unions.READ in changes:
            held, spec = vars(target), part.pointee.spec  # type: ignore[attr-defined]
            for name in (unions.ASSIGNED, *spec.overlapping):
                held.pop(name, None)
            held.update(changes)
            return
        for name, value in changes.items():
            try:
                if isinstance(target, Mapping | np.void):
                    target[name] = value  # type: ignore[index]
                else:
                    setattr(target, name, value)
            except AttributeError as error:
                raise self._cannot_set(part, name, str(error)) from None

    def _cannot_set(self, part: Part, name: str, reason: str) -> ArgumentError:
        return ArgumentError(
            f"{tracing.path_of(self.parts, part)}.{name} has changed on the device, and cannot "
            f"be set: {reason}. Use download()."
        )

    def _cannot_change(self, part: Part) -> ArgumentError:
        return ArgumentError(
            f"{tracing.path_of(self.parts, part)} has changed on the device, and a "
            f"{type(part.value).__name__} cannot be changed. Use download(), or a mutable class."
        )


def _like(was: Any, found: Any) -> Any:
    """A constant of an enum in the form that the user gave: a name, or of an enum of theirs."""
    if isinstance(was, list | tuple) and isinstance(found, list) and len(was) == len(found):
        return list(map(_like, was, found))
    if not isinstance(found, Enum) or type(was) is type(found):
        return found
    if isinstance(was, str) and not isinstance(was, Enum):
        return found.name or found
    for member in type(was) if isinstance(was, Enum) else ():
        if values.constant_named(type(found), member.name) == found.value:
            return member
    return found


def _is_view(value: Any) -> bool:
    """Such as a row of a matrix of positions. An array of its own may be one that many share."""
    return isinstance(value, np.ndarray) and value.base is not None and value.flags.writeable


def _memory_of(value: Any) -> object:
    return getattr(value, "__array_interface__", None)


def _is_read_only(value: Any, name: str) -> bool:
    found = getattr(type(value), name, None)
    return isinstance(found, property) and found.fset is None


def _field_or_absent(struct: StructCodec, value: Any, field: FieldCodec) -> Any:
    try:
        return field_of(value, field, struct.access(value))
    except FieldError:
        return _ABSENT


def _union_changes(struct: StructCodec, target: Any, found: dict[str, Any]) -> dict[str, Any]:
    """An instance of the class gets every member, and another object those that it has."""
    names = [name for name in struct.overlap.members if name in found]
    if kinds.spec_of(type(target)):
        return {name: found[name] for name in [*names, unions.READ]}
    changes = {}
    for name in set(struct.overlap.given(target)) & set(names):
        field, size = struct.overlap.members[name]
        was = field_of(target, field, struct.access(target))
        if bytes_of(field.codec, size, was) != bytes_of(field.codec, size, found[name]):
            changes[name] = found[name]
    return changes


def _is_immutable(value: Any) -> bool:
    """Numbers by position count too, since they are values and not objects."""
    if isinstance(value, Mapping):
        return not isinstance(value, MutableMapping)
    frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    return frozen or isinstance(value, tuple | list | np.ndarray)


def _replaced(struct: StructCodec, old: Any, changes: dict[str, Any]) -> Any:
    if struct.access(old) == host_objects.BY_POSITION:
        numbers = [changes.get(field.name, old[field.position]) for field in struct.fields]
        if not isinstance(old, np.ndarray):
            return type(old)(numbers)
        return np.array(numbers, old.dtype if old.dtype.kind == "f" else None)
    if isinstance(old, Mapping):
        return {**old, **changes}
    if not dataclasses.is_dataclass(old):
        return old._replace(**changes)
    new = copy.copy(old)
    for name, value in changes.items():
        object.__setattr__(new, name, value)
    return new


def _refill(sequence: MutableSequence[Any], items: list[Any]) -> None:
    sequence.clear()
    sequence.extend(items)
