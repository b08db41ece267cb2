"""The types of a program's source, as classes, dtypes and Python text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from saferes.errors import ArgumentError, LayoutError
from saferes.source.build import Build
from saferes.source.declared import checked_name
from saferes.source.flattening import Flattener
from saferes.source.flaws import said
from saferes.source.layouts import describe
from saferes.source.lookup import not_found
from saferes.structs import layout_of, limits
from saferes.structs.ctype import (
    CType,
    Scalar,
    Struct,
    Target,
    contains_pointers,
    shape_of,
    without_arrays,
)
from saferes.structs.dtypes import dtype_of
from saferes.structs.kinds import spec_of
from saferes.structs.layout import array_of_shape, spec_layout
from saferes.structs.lengths import Lengths, rules_from
from saferes.structs.python_classes import ClassCache
from saferes.structs.python_source import ChosenNames, PythonModule
from saferes.structs.tags import Tags, names_in_tags, tags_from


class TypeReading(NamedTuple):
    """By the names that were asked for. One that is no type is in neither."""

    types: dict[str, CType]
    refusals: dict[str, tuple[str, CType]]  # What is wrong, and the type as it was read.

    def require(self, build: Build, name: str) -> CType:
        if name in self.refusals:
            reason, ctype = self.refusals[name]
            advice = f" {_as_bytes(ctype.size)}" if ctype.size else ""
            raise LayoutError(f"{reason}, so Python has no type for {name}.{advice}")
        if name not in self.types:
            raise not_found("type", name, build.type_names())
        return self.types[name]


class ProgramTypes:
    """One for each program, whose build the methods take. Nothing here keeps that alive."""

    def __init__(self) -> None:
        self._readings: dict[tuple[str, ...], TypeReading] = {}
        self._classes = ClassCache()
        self._names: ChosenNames = {}

    def struct(
        self, build: Build, name: str, lengths: Lengths | None = None, tags: Tags | None = None
    ) -> type[Any]:
        names = [name, *names_in_tags(tags)]
        reading = self._read(build, names)
        types = {each: reading.require(build, each) for each in names}
        if not isinstance(types[name], Struct):
            raise _other_kind(name, types[name], "struct or union")
        return self._class(build, types[name], _module(types, self._names, lengths, tags))

    def enum(self, build: Build, name: str) -> Any:
        ctype = self._read(build, [name]).require(build, name)
        if not _is_enum(ctype):
            raise _other_kind(name, ctype, "enum with constants")
        return self._class(build, ctype, _module({name: ctype}, self._names))

    def dtype(self, build: Build, name: str) -> np.dtype[Any]:
        ctype = self._read(build, [name]).require(build, name)
        if contains_pointers(ctype):
            members = ctype.members if isinstance(ctype, Struct) else []
            field = next((f".{m.name}" for m in members if contains_pointers(m.type)), "")
            advice = f" Use program.struct({name!r}). {_as_bytes(ctype.size)}" if field else ""
            raise LayoutError(f"{name}{field} holds a pointer, so {name} has no dtype.{advice}")
        item = without_arrays(ctype)
        if isinstance(item, Struct):  # As its class has it, so that either serves for a buffer.
            cls = self._class(build, item, _module({name: item}, self._names))
            item = layout_of(cls, Target(build.language))
        elif isinstance(item, Scalar):
            item = replace(item, role="number")
        return dtype_of(array_of_shape(item, shape_of(ctype)))

    def text(
        self,
        build: Build,
        names: Sequence[str] = (),
        lengths: Lengths | None = None,
        tags: Tags | None = None,
    ) -> tuple[str, list[str]]:
        """A module with `names`, or else with all that can be had, and why any is left out."""
        required = [*names, *names_in_tags(tags)]
        reading = self._read(build, required if names else [*build.type_names(), *required])
        for name in required:
            if not _has_class(ctype := reading.require(build, name)):
                raise _other_kind(name, ctype, "struct, union or enum")
        types = {name: ctype for name, ctype in reading.types.items() if _has_class(ctype)}
        module = _module(types, self._names, lengths, tags)
        self._run(build, module)
        plain = {name: ctype for name, ctype in types.items() if re.fullmatch(r"[\w:]+", name)}
        refused = {t: why for why, t in reading.refusals.values() if isinstance(t, Struct)}
        return module.text(plain), list(refused.values())

    def _read(self, build: Build, names: Sequence[str]) -> TypeReading:
        key = tuple(dict.fromkeys(map(checked_name, names)))
        if key not in self._readings:
            reading, flattener = TypeReading({}, {}), Flattener(build.typedefs())
            for name, ctype in build.declared_types(key).items():
                try:
                    if flaw := flattener.flaws.of(ctype):
                        reading.refusals[name] = said(flaw, ctype, name), ctype
                    else:
                        reading.types[name] = flattener.whole(ctype, name.rpartition("::")[2])
                except RecursionError:
                    raise limits.too_deep(name) from None
            self._readings[key] = reading
        return self._readings[key]

    def _class(self, build: Build, ctype: CType, module: PythonModule) -> type[Any]:
        cls: type[Any] = self._run(build, module)[module.name_of(ctype)]
        return cls

    def _run(self, build: Build, module: PythonModule) -> dict[str, Any]:
        found = self._classes.run(module)
        for spec in filter(None, map(spec_of, found.values())):
            spec_layout(spec, build.language)  # So that a fault shows now, not at an upload.
        return found


def _module(
    types: dict[str, CType],
    names: ChosenNames,
    lengths: Lengths | None = None,
    tags: Tags | None = None,
) -> PythonModule:
    roots = [ctype for ctype in types.values() if isinstance(ctype, Struct)]
    rules = rules_from(lengths, *roots)
    return PythonModule(types.values(), rules, tags_from(tags, roots, types), names)


def _is_enum(ctype: CType) -> bool:
    return isinstance(ctype, Scalar) and ctype.enum is not None


def _has_class(ctype: CType) -> bool:
    return isinstance(ctype, Struct) or _is_enum(ctype)


def _other_kind(name: str, ctype: CType, wanted: str) -> ArgumentError:
    method = "struct" if isinstance(ctype, Struct) else "enum" if _is_enum(ctype) else "dtype"
    what = {"struct": "a struct", "enum": "an enum"}.get(method) or describe(ctype)
    advice = f"Use program.{method}({name!r})."
    if method == "dtype" and contains_pointers(ctype):
        advice = "Name the type that it points to."
    return ArgumentError(f"{name} is {what}, and no {wanted}. {advice}")


def _as_bytes(size: int) -> str:
    return f'For memory that only kernels use, s.empty(n, "V{size}") holds n of them.'
