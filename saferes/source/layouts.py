"""Decides whether two structs have one layout, and names the first field where they differ."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from saferes.errors import LayoutError
from saferes.source.field_counts import MAX_CHECKED_FIELDS, FieldCounts, more_fields_than
from saferes.source.scalars import float_name, misreads, union_name
from saferes.source.signature import Parameter
from saferes.structs.ctype import (
    Array,
    CType,
    Member,
    Opaque,
    Pointer,
    Scalar,
    Struct,
    overlapping_groups,
    without_arrays,
)
from saferes.structs.dtypes import dtype_of
from saferes.structs.small_floats import is_small_float

# Where structs hold offsets, a pointer is declared as a union. This member of it has the type.
OFFSET_TARGET = "sr_type"


class _Part(NamedTuple):
    """Some bytes of a struct. For what is left of an array, `skipped` elements went before."""

    path: str
    offset: int
    type: CType
    skipped: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.type.size

    def __str__(self) -> str:
        return f"{describe(self.type)} at offset {self.offset}"


class _MismatchError(Exception):
    pass


def require_same_layout(
    declared: CType, given: Struct, kernel: str, parameter: str, advice: str = ""
) -> None:
    if mismatch := difference(declared, given):
        raise LayoutError(
            f"{given.name} does not have the layout of {describe(declared)}, which parameter "
            f"'{parameter}' of kernel '{kernel}' takes: {mismatch}.\n{advice}"
            "Make the two definitions agree, or delete the source's and let structs=[...] "
            "declare the struct."
        )


def difference(declared: CType, given: CType) -> str | None:
    """Why memory laid out as `given` does not read rightly as `declared`, or None.

    Only numbers and pointers are compared, so it does not matter how they are grouped into
    arrays, vectors and embedded structs. The source's unions and bit-fields take anything, except
    that the short floats take no other float. Where members of `given` overlap, the source must
    have each of them.
    """
    try:
        _Comparison().run(declared, given)
    except _MismatchError as mismatch:
        return str(mismatch)
    return None


def for_record(parameter: Parameter, given: Struct) -> CType:
    """Its type. A header that ends in `[]`, `[0]` or `[1]` gets the items of `given`."""
    header = parameter.type
    if parameter.kind != "pointer" or not isinstance(header, Struct) or header.is_union:
        return header
    if len(header.members) < 2:
        return header
    *fixed, tail = header.members
    if not isinstance(tail.type, Array) or tail.type.count > 1 or not tail.type.item.size:
        return header
    item = tail.type.item
    items = [member for member in given.members if member.offset >= tail.offset]
    if tail.type.count and not any(isinstance(member.type, Array) for member in items):
        return header  # It may be an ordinary array of one.
    ends = [member.offset + member.type.size for member in items]
    count = -((tail.offset - max(ends, default=tail.offset)) // item.size)
    tail = replace(tail, type=Array(item, count, count * item.size))
    size = max(given.size, tail.offset + tail.type.size if count else 0)
    return replace(header, members=[*fixed, tail], size=size)


def first_plain_pointer(struct: Struct) -> str | None:
    """The path of a pointer in or behind `struct` that is not declared as an offset."""
    for path, ctype in reached(struct):
        if isinstance(ctype, Pointer):
            return path
    return None


def reached(struct: Struct) -> Iterator[tuple[str, CType]]:
    """The path and type of all that is in or behind `struct`, nearest first."""
    waiting: list[tuple[str, CType]] = [(struct.name, struct)]
    seen = set()
    for path, ctype in waiting:
        yield path, ctype
        if isinstance(ctype, Pointer):
            waiting.append((path, ctype.target))
        elif isinstance(ctype, Array):
            waiting.append((path, ctype.item))
        elif isinstance(ctype, Struct) and ctype not in seen:
            seen.add(ctype)
            for member in ctype.members:
                held = member.type
                if member.name == OFFSET_TARGET and isinstance(held, Pointer):
                    held = held.target
                waiting.append((_path(path, member.name), held))


def describe(ctype: CType) -> str:
    if isinstance(ctype, Scalar):
        return ctype.dtype.name + (f"x{ctype.lanes}" if ctype.lanes > 1 else "")
    if isinstance(ctype, Pointer):
        return f"a pointer to {describe(ctype.target)}"
    if isinstance(ctype, Array):
        return f"{describe(ctype.item)}[{ctype.count}]"
    return ctype.name


def fingerprint(ctype: CType, follow_pointers: bool = True) -> tuple[object, ...]:
    """Equal for two readings of one declaration, which may come from different compiles."""
    waiting, places = [ctype], dict[Struct, int]()
    facts: list[object] = []
    for part in waiting:
        if isinstance(part, Struct):
            if part not in places:
                places[part] = len(places)
                facts.append((part.name, part.size, part.alignment, part.is_union, part.flaw))
                facts += ((member.name, member.offset) for member in part.members)
                waiting += (member.type for member in part.members)
            facts.append(places[part])
        elif isinstance(part, Array):
            facts.append(("array", part.count))
            waiting.append(part.item)
        elif isinstance(part, Pointer):
            facts.append("pointer")
            waiting += [part.target] if follow_pointers else []
        else:
            facts.append((part, part.role, part.enum) if isinstance(part, Scalar) else part)
    return tuple(facts)


class _Comparison:
    def __init__(self) -> None:
        self._waiting: deque[tuple[_Part, _Part]] = deque()
        self._seen: set[tuple[int, int]] = set()
        self._counts = FieldCounts()

    def run(self, declared: CType, given: CType) -> None:
        self._target(_Part(describe(declared), 0, declared), _Part(describe(given), 0, given))
        while self._waiting:
            ours, theirs = self._waiting.popleft()
            if self._counts.of(ours.type) > MAX_CHECKED_FIELDS:
                raise LayoutError(
                    f"{ours.path} {more_fields_than(MAX_CHECKED_FIELDS)}, so its layout cannot be "
                    "checked. Use arrays in place of repeated fields."
                )
            _require_same_order(ours, theirs)
            self._walk(ours, _split(ours), _split_given(theirs))
            if ours.type.size != theirs.type.size:
                raise _MismatchError(
                    f"{theirs.path} takes {theirs.type.size} bytes, but {ours.type.size} in the "
                    "source; their padding or alignment differs"
                )

    def _later(self, ours: _Part, theirs: _Part) -> None:
        """Compare two aggregates once, however many fields and cycles lead to them."""
        if isinstance(ours.type, Struct) and isinstance(theirs.type, Struct):
            if (pair := (id(ours.type), id(theirs.type))) in self._seen:
                return
            self._seen.add(pair)
        self._waiting.append((ours, theirs))

    def _target(self, ours: _Part, theirs: _Part) -> None:
        """Compare what two pointers lead to."""
        declared, given = ours.type, theirs.type
        _require_own_floats(ours, theirs)
        if any(isinstance(side, Opaque) or side.size == 0 for side in (declared, given)):
            return
        if isinstance(given, Scalar) and given.lanes == 1:
            while isinstance(declared, Array):  # An array of numbers fills rows and vectors.
                declared = declared.item
            if isinstance(declared, Scalar):
                ours = ours._replace(type=_lane(declared))
        elif declared.size != given.size:
            ours = ours._replace(type=without_arrays(declared))
        self._later(ours, theirs)

    def _walk(self, whole: _Part, declared: list[_Part], given: list[_Part]) -> None:
        """Both are stacks, with the lowest offset on top. `declared` is what is left of `whole`."""
        while declared or given:
            ours, theirs = (side[-1] if side else None for side in (declared, given))
            if theirs and _is_union(theirs.type):
                given += _widest_of(given.pop(), whole)
            elif ours and _is_filler(ours) and (not theirs or theirs.offset >= ours.end):
                declared.pop()
            elif theirs and _is_filler(theirs) and (not ours or ours.offset >= theirs.end):
                given.pop()
            elif ours and theirs:
                self._step(declared, given)
            elif ours and isinstance(ours.type, Struct):  # It may be empty.
                declared += _split(declared.pop())
            elif ours:
                raise _MismatchError(f"the source has {ours.path} ({ours}), which it lacks")
            elif theirs:
                raise _MismatchError(f"the source has nothing for {theirs.path} ({theirs})")

    def _step(self, declared: list[_Part], given: list[_Part]) -> None:
        ours, theirs = declared[-1], given[-1]
        a, b = ours.type, theirs.type
        level = ours.offset == theirs.offset
        if _is_filler(ours) and ours.offset <= theirs.offset and theirs.end <= ours.end:
            _require_own_floats(ours, theirs)
            given.pop()
        elif level and isinstance(a, Array) and isinstance(b, Array) and (period := _period(a, b)):
            front, other = _front(declared.pop(), period), _front(given.pop(), period)
            if a.item.size == b.item.size:
                self._later(front, other)
            else:
                self._walk(front, [front], [other])
            shared = min(a.size, b.size) // period * period
            declared += _after(ours, shared // a.item.size)
            given += _after(theirs, shared // b.item.size)
        elif level and isinstance(a, Struct) and isinstance(b, Struct) and a.size == b.size:
            self._later(declared.pop(), given.pop())
        elif _is_aggregate(a) and (a.size >= b.size or not _is_aggregate(b)):
            declared += _split(declared.pop())
        elif _is_aggregate(b):
            given += _split_given(given.pop())
        elif level and isinstance(a, Pointer) and isinstance(b, Pointer) and a.size == b.size:
            self._target(
                _Part(declared.pop().path + "[]", 0, a.target),
                _Part(given.pop().path + "[]", 0, b.target),
            )
        elif level and _same_number(a, b):
            declared.pop()
            given.pop()
        else:
            raise _difference(ours, theirs)


def _widest_of(union: _Part, whole: _Part) -> list[_Part]:
    """The member that stands for a given union, once `whole` is known to have them all."""
    members = _members(union)
    for member in members:
        if not _holds(whole, member):
            raise _MismatchError(f"the source has nothing for {member.path} ({member})")
    return sorted(members, key=lambda member: member.type.size)[-1:]


def _holds(ours: _Part, theirs: _Part) -> bool:
    """Whether `ours` can be read as `theirs` there, through any members of its unions."""
    element = without_arrays(theirs.type)
    if isinstance(element, Opaque) or (isinstance(element, Scalar) and element.size == 1):
        return True  # Any memory can be read as bytes.
    if _has_whole(ours, theirs):
        return True
    if isinstance(theirs.type, Array):
        item = theirs.type.item
        offsets = range(theirs.offset, theirs.end, item.size)
        return all(_holds(ours, _Part(theirs.path, offset, item)) for offset in offsets)
    pieces = _members(theirs) if isinstance(theirs.type, Struct) else _split(theirs)
    return _is_aggregate(theirs.type) and all(_holds(ours, piece) for piece in pieces)


def _has_whole(ours: _Part, theirs: _Part) -> bool:
    if not ours.offset <= theirs.offset < theirs.end <= ours.end:
        return False
    if isinstance(ours.type, Struct) and not float_name(_contents(ours.type)):
        return any(_has_whole(member, theirs) for member in _members(ours))
    if ours.type.size == theirs.type.size and not isinstance(theirs.type, Struct):
        return not difference(ours.type, theirs.type)
    if isinstance(ours.type, Array):
        item = ours.type.item
        offset = theirs.offset - (theirs.offset - ours.offset) % item.size
        return _has_whole(_Part(ours.path, offset, item), theirs)
    if isinstance(ours.type, Scalar):
        return ours.type.lanes > 1 and _has_whole(_split(ours)[-1], theirs)
    return not isinstance(ours.type, Pointer)


def _difference(ours: _Part, theirs: _Part) -> _MismatchError:
    return _MismatchError(f"{theirs.path} is {theirs}, but the source's {ours.path} is {ours}")


def _require_own_floats(ours: _Part, theirs: _Part) -> None:
    if float_name(ours.type) and misreads(ours.type, dtype_of(theirs.type).base):
        raise _difference(ours, theirs)


def _require_same_order(ours: _Part, theirs: _Part) -> None:
    """The same fields in another order are a mistake, even where their types agree."""
    if isinstance(ours.type, Struct) and isinstance(theirs.type, Struct):
        if overlapping_groups(theirs.type):  # Members that share bytes have no order.
            return
        declared, given = (
            [member.name for member in sorted(side.members, key=lambda member: member.offset)]
            for side in (ours.type, theirs.type)
        )
        if declared != given and sorted(declared) == sorted(given):
            name, other = next((a, b) for a, b in zip(given, declared, strict=True) if a != b)
            raise _MismatchError(f"{theirs.path}.{name} stands where the source has {other}")


def _same_number(a: CType, b: CType) -> bool:
    if not (isinstance(a, Scalar) and isinstance(b, Scalar)):
        return isinstance(b, Opaque) and a.size == b.size and not isinstance(a, Pointer)
    is_float = b.dtype.kind == "f" and not is_small_float(b.dtype)  # Integers hold their bits.
    return a.size == b.size and (a.dtype.kind == "f") == is_float


def _is_filler(part: _Part) -> bool:
    return isinstance(part.type, Opaque)


def _is_union(ctype: CType) -> bool:
    return isinstance(ctype, Struct) and ctype.is_union


def _contents(struct: Struct) -> Opaque:
    return Opaque(union_name(struct.name), struct.size)


def _is_aggregate(ctype: CType) -> bool:
    if isinstance(ctype, Scalar):
        return ctype.lanes > 1
    return isinstance(ctype, Struct | Array)


def _lane(scalar: Scalar) -> Scalar:
    return Scalar(scalar.dtype, 1, scalar.dtype.itemsize)


def _split(part: _Part) -> list[_Part]:
    """The pieces of an aggregate, last first. Anything else is its own only piece."""
    path, offset, ctype, _ = part
    if isinstance(ctype, Struct):
        return [_Part(path, offset, _contents(ctype))] if ctype.is_union else _members(part)
    if isinstance(ctype, Array):
        return [*_after(part, 1), _first(part)]
    if not isinstance(ctype, Scalar) or not _is_aggregate(ctype):
        return [part]
    lane, count = _lane(ctype), ctype.lanes
    lanes = _Part(path, offset, Array(lane, count, lane.size * count))
    spare = part.end - lanes.end
    return [_Part(path, lanes.end, Opaque("padding", spare)), lanes] if spare else [lanes]


def _members(struct: _Part) -> list[_Part]:
    """Last first."""
    path, offset, ctype, _ = struct
    assert isinstance(ctype, Struct)
    members = sorted((m for m in ctype.members if m.type.size), key=lambda m: -m.offset)
    return [_Part(_path(path, m.name), offset + m.offset, m.type) for m in members]


def _split_given(part: _Part) -> list[_Part]:
    """As `_split`, except that members which overlap stay together, as a union."""
    if not isinstance(part.type, Struct):
        return _split(part)
    members = part.type.members
    for group in overlapping_groups(part.type):
        start = group[0].offset
        shifted = [replace(member, offset=member.offset - start) for member in group]
        size = max(member.offset + member.type.size for member in shifted)
        union = Member("", start, Struct(part.type.name, size, shifted, is_union=True))
        members = [union, *(member for member in members if member not in group)]
    return _members(part._replace(type=replace(part.type, members=members)))


def _path(outer: str, member: str) -> str:
    return outer if member in ("", OFFSET_TARGET) else f"{outer.removesuffix('[]')}.{member}"


def _first(array: _Part) -> _Part:
    assert isinstance(array.type, Array)
    return _Part(f"{array.path}[{array.skipped}]", array.offset, array.type.item)


def _period(a: Array, b: Array) -> int:
    """The bytes after which both repeat, or 0 where either is too short for that to help."""
    period = math.lcm(a.item.size, b.item.size)
    return period if a.item.size == b.item.size or 2 * period <= min(a.size, b.size) else 0


def _front(array: _Part, size: int) -> _Part:
    """The elements in its first `size` bytes."""
    assert isinstance(array.type, Array)
    item = array.type.item
    if size == item.size:
        return _first(array)
    return array._replace(type=Array(item, size // item.size, size))


def _after(array: _Part, count: int) -> list[_Part]:
    """What is left of an array without its first `count` elements."""
    assert isinstance(array.type, Array)
    item, left = array.type.item, array.type.count - count
    rest = Array(item, left, item.size * left)
    return [_Part(array.path, array.end - rest.size, rest, array.skipped + count)] if left else []
