"""Walks a host graph without recursion, and numbers everything in it, one table for each kind."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Sequence
from typing import Any

from saferes.structs import kinds, leaves, values
from saferes.structs.block import Offsets
from saferes.structs.kinds import Kind
from saferes.structs.records import has_identity_hash
from saferes.structs.schema import Schema


class Structs:
    """The distinct instances of one struct type. Number 0 is None."""

    addresses: Offsets  # By number, once placed.

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.numbers: dict[object, int] = {None: 0}
        self.pending: deque[object] = deque()
        self.records = bytearray(schema.record.itemsize)
        self._cls = schema.spec.cls if has_identity_hash(schema.spec.cls) else None

    def add(self, value: object) -> int:
        key = value
        if type(value) is not self._cls and value is not None:
            values.require_instance(self.schema.spec, value)
            key = id(value)
        fresh = len(self.numbers)
        number = self.numbers.setdefault(key, fresh)
        if number == fresh:
            self.pending.append(value)
        return number

    def add_all(self, items: Sequence[object]) -> map[int]:
        return map(self.add, items)


class Lists:
    """The distinct lists of one kind, with their items end to end. Number 0 is None."""

    addresses: Offsets
    counts: Offsets

    def __init__(self, kind: kinds.Items, item_table: Table) -> None:
        self.kind, self.item_table = kind, item_table
        self.items = array("q")
        self.lengths = array("q", [0])
        self._numbers = {id(None): 0}
        self._held: list[object] = []  # The rows of an array are temporaries, whose ids recur.

    def add(self, value: Any) -> int:
        fresh = len(self._numbers)
        number = self._numbers.setdefault(id(value), fresh)
        if number == fresh:
            self._held.append(value)
            items = value if type(value) is list else values.items_of(self.kind, value)
            self.lengths.append(len(items))
            self.items.fromlist(list(self.item_table.add_all(items)))
        return number

    def add_all(self, items: Sequence[object]) -> map[int]:
        return map(self.add, items)


Table = Structs | Lists | leaves.Leaves


class Graph:
    """Everything that `roots` reach. The roots are list number 1 of the first of `lists`."""

    def __init__(self, root: Schema, roots: Sequence[object]) -> None:
        self.structs = {schema.spec: Structs(schema) for schema in root.family}
        self.lists: dict[Kind, Lists] = {}
        self.leaves: dict[object, leaves.Leaves] = {}
        self.table(kinds.Items(kinds.Embedded(root.spec))).add(roots)
        readers = []
        for table in self.structs.values():
            tables = [self.table(reference.kind) for reference in table.schema.references]
            drain = table.schema.make_reader(table.pending, table.records, *tables)
            readers.append((table.pending, drain))
        busy = True
        while busy:
            busy = False
            for pending, drain in readers:
                if pending:
                    drain()
                    busy = True
        for table in self.structs.values():
            table.numbers.clear()

    def table(self, kind: Kind) -> Table:
        """Kinds that differ only in allowing None share a table, and so share their values."""
        match kind:
            case kinds.Embedded() | kinds.Link():
                return self.structs[kind.spec]
            case kinds.Items():
                if kind.item not in self.lists:
                    self.lists[kind.item] = Lists(kind, self.table(kind.item))
                return self.lists[kind.item]
            case kinds.Numbers():
                return self.leaves.setdefault(kind.item, leaves.Arrays(kind.item))
            case kinds.Text():
                return self.leaves.setdefault(kind.form, leaves.Texts(kind))
        assert isinstance(kind, kinds.OnDevice)
        return self.leaves.setdefault(kind.item.dtype.str, leaves.Buffers(kind))
