"""Builds the codecs of a root type and of all that it reaches, once."""

from __future__ import annotations

import threading
from typing import Any, TypeVar

from saferes.structs import kinds, values
from saferes.structs.block import Rules, fields_in
from saferes.structs.ctype import (
    CHAR,
    CType,
    Dialect,
    Struct,
    alignment_of,
    contains_pointers,
    member_at,
)
from saferes.structs.dtypes import struct_of_dtype
from saferes.structs.kinds import Field, FieldKind, StructSpec
from saferes.structs.layout import ctype_of, spec_layout
from saferes.structs.packing import arrays, forms, numbers
from saferes.structs.packing.claims import CountingField, Measures
from saferes.structs.packing.counted import CountCheck
from saferes.structs.packing.lending import Lender
from saferes.structs.packing.measuring import MeasureWriter, PointerGauge, RowGauge
from saferes.structs.packing.overlap import Overlap
from saferes.structs.packing.plan import Codec, Pointee
from saferes.structs.packing.pointers import PointerCodec
from saferes.structs.packing.records import FieldCodec, StructCodec
from saferes.structs.rules import levels_of, rules_of
from saferes.structs.small_floats import is_small_float

P = TypeVar("P", bound=Pointee)

_building = threading.RLock()


class Schema:
    """Kinds that differ only in allowing None share a pointee, and so share their values."""

    def __init__(self, spec: StructSpec, dialect: Dialect) -> None:
        self.spec, self.dialect = spec, dialect
        self.layout = spec_layout(spec, dialect)
        self.has_pointers = contains_pointers(self.layout)
        self.rules: Rules = rules_of(spec, dialect)
        self._structs: dict[StructSpec, StructCodec] = {}
        self._pointees: dict[object, Any] = {}
        self._takes_anything = False
        self.roots = self.pointee(kinds.Items(kinds.Embedded(spec)))
        self.root = self._structs[spec]

    def pointee(self, kind: kinds.Form) -> Pointee:
        """A `void *` asks for more as it meets them."""
        with _building:
            for spec in kinds.specs_in(kind):
                if spec not in self._structs:
                    self._add_family(spec)
            return self._pointee(kind)

    def _add_family(self, root: StructSpec) -> None:
        specs = [spec for spec in kinds.reachable(root) if spec not in self._structs]
        rules_of(root, self.dialect)  # A bad definition must leave no half.
        for spec in specs:
            self._structs[spec] = self._sized(StructCodec(spec), spec_layout(spec, self.dialect))
        for spec in specs:
            self._add_fields(self._structs[spec])
        for struct in self._structs.values():
            struct.is_pointed_to |= self._takes_anything

    def _sized(self, pointee: P, item: CType) -> P:
        pointee.item, pointee.size = item, item.size
        pointee.alignment = alignment_of(item, self.dialect)
        return pointee

    def _add_fields(self, struct: StructCodec) -> None:
        spec = struct.spec
        layout = spec_layout(spec, self.dialect)
        fields, shared = {}, {}
        may_have_counts = bool(spec.fixed) and contains_pointers(layout)
        for position, field in enumerate(spec.fields.values()):
            member = layout.members[position]
            if field.measure:
                continue
            codec = FieldCodec(field.name, position, member.offset, self._codec(field.kind))
            is_integer = isinstance(codec.codec, numbers.IntegerCodec | numbers.EnumCodec)
            codec.may_count = is_integer and may_have_counts
            if field.name in spec.overlapping:
                shared[field.name] = (codec, member.type.size)
            else:
                fields[field.name] = codec
                codec.measures = self._measures(spec, field)
        counted = [n for n, each in fields.items() if each.measures and spec.fields[n].counted_by]
        for field in spec.fields.values():
            measured = spec.measured_by(field.name) if field.measure else []
            for each in measured:
                codec = fields[each.name]
                codec.writers = [*(codec.writers or ()), self._writer(layout, field, each, codec)]
            counted += [each.name for each in measured if len(measured) > 1]
        struct.fields = list(fields.values())
        struct.row_measures = [
            member.offset
            for field, member in zip(spec.fields.values(), layout.members, strict=True)
            if field.measure and not isinstance(field.kind, kinds.Number)
        ]
        if shared:
            struct.overlap = Overlap(struct, shared)
        if counted:
            struct.counted = CountCheck([fields[name] for name in dict.fromkeys(counted)])

    def _measures(self, spec: StructSpec, field: Field) -> Measures | None:
        layout = spec_layout(spec, self.dialect)
        levels, tag = levels_of(spec, field, self.dialect), spec.measuring(field.name, "tag_of")
        is_link = isinstance(kinds.without_inline(field.kind), kinds.StructLink)
        if tag is None and (is_link or all(rule is None for rule in levels)):
            return None
        while levels and levels[-1] is None:
            levels = levels[:-1]
        named = {name: _counting(layout, name) for rule in levels for name in fields_in(rule)}
        return Measures(levels, named, _counting(layout, tag.name) if tag else None)

    def _writer(self, layout: Struct, field: Field, of: Field, codec: FieldCodec) -> MeasureWriter:
        assert field.measure is not None
        is_tag, counter = field.measure.what == "tag_of", _counting(layout, field.name)
        pointer: Any = codec.codec
        if isinstance(field.kind, kinds.Number):
            return MeasureWriter(
                PointerGauge(counter, field.kind.dtype, pointer, is_tag), None, None
            )
        assert isinstance(field.kind, kinds.Numbers) and isinstance(field.kind.item, kinds.Number)
        holder = pointer.forms.usual if isinstance(pointer, PointerCodec) else pointer
        gauge = PointerGauge(counter, field.kind.item.dtype, holder.codec, is_tag)
        rows = self._sized(RowGauge(), ctype_of(field.kind.item, self.dialect))
        rows = self._pointees.setdefault((holder, field.kind.item, is_tag), rows)
        return MeasureWriter(gauge, rows, of.kind)

    def _codec(self, kind: FieldKind) -> Codec:
        match kind:
            case kinds.Number():
                return _number_codec(kind)
            case kinds.Embedded():
                return self._structs[kind.spec]
            case kinds.InlineNumbers(item):
                is_flat = len(kind.shape) == item.lanes == 1 and item.dtype.kind in "biuf"
                lane = _number_codec(item) if is_flat and not is_small_float(item.dtype) else None
                return numbers.InlineArrayCodec(kind, ctype_of(item, self.dialect).size, lane)
            case kinds.InlineItems():
                step = ctype_of(kind.item, self.dialect).size
                return arrays.InlineListCodec(kind, self._codec(kind.item), step)
        return PointerCodec(self._forms(kind))

    def _forms(self, kind: kinds.PointerKind) -> forms.Forms:
        if isinstance(kind, kinds.Anything):
            self._takes_anything = True
            return forms.AnyForms(Lender(None, None, self.dialect), self.pointee)
        if isinstance(kind, kinds.Tagged):
            structs = [self._pointee(kinds.StructLink(spec)) for spec in kind.specs]
            for struct in structs:
                struct.is_tagged = True
            return forms.TaggedForms(kind, structs)
        options = kind.options if isinstance(kind, kinds.Choice) else (kind,)
        lent = kinds.OnDevice | kinds.StructOnDevice
        hosted = [(each, self._pointee(each)) for each in options if not isinstance(each, lent)]
        array = next((each for each in options if isinstance(each, kinds.OnDevice)), None)
        spec = next(filter(None, map(_uploadable, options)), None)
        lender = Lender(array, spec, self.dialect) if array or spec else None
        return forms.Forms(kind.optional, hosted, lender)

    def _pointee(self, kind: kinds.Form) -> Pointee:
        if isinstance(kind, kinds.StructLink):
            self._structs[kind.spec].is_pointed_to = True
            return self._structs[kind.spec]
        assert isinstance(kind, kinds.Items | kinds.Numbers | kinds.Text)
        key = (
            kind.form if isinstance(kind, kinds.Text) else (kind.item, getattr(kind, "as_list", 2))
        )
        if key not in self._pointees:
            self._pointees[key] = self._new_pointee(kind)
        pointee: Pointee = self._pointees[key]
        return pointee

    def _new_pointee(self, kind: kinds.Items | kinds.Numbers | kinds.Text) -> Pointee:
        if isinstance(kind, kinds.Text):
            return self._sized(arrays.TextPointee(kind), CHAR)
        item = ctype_of(kind.item, self.dialect)
        if isinstance(kind, kinds.Items):
            return self._sized(arrays.ListPointee(kind, self._codec(kind.item)), item)
        number = values.as_number(kind.item, self.dialect)
        pointee = self._sized(arrays.ArrayPointee(number, kind.as_list), item)
        if isinstance(kind.item, kinds.Number) and number.dtype.kind not in "biufc":
            # For a `void *`. NumPy does not know what the device's compiler would align it to.
            pointee.item = struct_of_dtype(number.dtype) if number.dtype.names else item
            pointee.alignment = min(item.size & -item.size, 16)
        return pointee


def _uploadable(kind: kinds.Form) -> StructSpec | None:
    """The struct, if a DeviceStruct can stand for this."""
    if isinstance(kind, kinds.StructLink | kinds.StructOnDevice):
        return kind.spec
    is_list = isinstance(kind, kinds.Items) and isinstance(kind.item, kinds.Embedded)
    return next(kinds.specs_in(kind)) if is_list else None


def _counting(layout: Struct, name: str) -> CountingField:
    member = member_at(layout, name)
    assert member is not None
    return CountingField(member)


def _number_codec(kind: kinds.Number) -> Codec:
    dtype = kind.dtype
    if kind.lanes > 1:
        return numbers.VectorCodec(kind, _number_codec(kinds.Number(dtype)))
    if kind.enum:
        return numbers.EnumCodec(kind)
    if dtype.kind == "c" or is_small_float(dtype):
        return numbers.NumPyCodec(dtype)
    return numbers.RealCodec(dtype) if dtype.kind == "f" else numbers.IntegerCodec(dtype)


def schema_of(spec: StructSpec, dialect: Dialect) -> Schema:
    found: Schema | None = spec.cache.get(dialect)
    return found or spec.cache.setdefault(dialect, Schema(spec, dialect))
