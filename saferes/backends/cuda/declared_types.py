"""Asks the compiler how a source lays out the types that the user names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from saferes.backends.cuda.parameters import MAX_ROUNDS
from saferes.backends.cuda.unit import Unit
from saferes.errors import ArgumentError, CompileError
from saferes.source import dwarf, probes, type_probes
from saferes.source.debug_types import DebugTypes, reached_records
from saferes.source.declared import is_type_name, spelling_in, typedefs_in
from saferes.source.dwarf import DwarfRecord
from saferes.source.layouts import fingerprint
from saferes.source.scalars import built_in_type
from saferes.source.translation.names import NAMESPACE, in_cpp
from saferes.source.type_names import tag_typedefs, type_names
from saferes.source.type_probes import ROOT, TypeQuestion
from saferes.structs.ctype import CType, Scalar, Struct


def type_names_in(unit: Unit) -> list[str]:
    if unit.outline:
        return unit.outline.type_names()
    return [name for text in _texts(unit) for name in type_names(text)]


def typedefs_of(unit: Unit) -> dict[str, str]:
    """From the text, since the compiler records only the typedefs that a question goes through."""
    return typedefs_in(unit.outline.types.declared) if unit.outline else tag_typedefs(_texts(unit))


def _texts(unit: Unit) -> list[str]:
    return [*unit.headers.values(), unit.request.text]


def read_types(units: Sequence[Unit], names: Sequence[str]) -> dict[str, CType]:
    """Those of `names` that any source has. One that defines a struct outranks the others."""
    found: dict[str, CType] = {}
    owners: dict[str, str] = {}
    for unit in units:
        for name, ctype in _read(unit, names).items():
            if name not in found or not found[name].size:
                found[name], owners[name] = ctype, unit.request.filename
            elif ctype.size and fingerprint(ctype, False) != fingerprint(found[name], False):
                raise ArgumentError(
                    f"the type name {name!r} is ambiguous: {owners[name]} and "
                    f"{unit.request.filename} each have their own. Rename one, or ask a program "
                    "that has only one of those sources."
                )
    return {name: found[name] for name in names if name in found}


def type_of_variable(unit: Unit, name: str) -> CType | None:
    return _ask(unit, {0: f"decltype(::{name})"}).get(0) if is_type_name(name) else None


def _read(unit: Unit, names: Sequence[str]) -> dict[str, CType]:
    spellings = {root: name for root, name in enumerate(names) if is_type_name(name)}
    found: dict[str, CType] = {}
    if unit.outline:
        declared = unit.outline.types.declared
        found = {name: known for name in names if (known := built_in_type(name, "opencl"))}
        for name in names:
            ctype = declared.get(spelling_in(declared, name) or "")
            if isinstance(ctype, Scalar) and ctype.enum:  # The translation has only its integer.
                found[name] = ctype
        spellings = {  # The outline lacks what `structs=` declares, and sizes it cannot work out.
            root: " ".join(map(in_cpp, (spelling_in(declared, name) or name).split()))
            for root, name in spellings.items()
            if name not in found and (spelling_in(declared, name) or _mentions(unit, name))
        }
    told = _ask(unit, spellings)
    # A function or a variable may hide a tag of the same name.
    hidden = {
        root: _with_keyword(unit, name) for root, name in spellings.items() if root not in told
    }
    told |= _ask(unit, {root: name for root, name in hidden.items() if name})
    for root, ctype in told.items():
        # In C++, to write `struct Typo` is to declare it.
        is_made_up = isinstance(ctype, Struct) and not (ctype.size or _mentions(unit, ctype.name))
        if not is_made_up:
            found[names[root]] = ctype
    return found


def _search(unit: Unit, pattern: str) -> re.Match[str] | None:
    texts = unit.request.declarations, *_texts(unit)
    return next(filter(None, (re.search(pattern, text) for text in texts)), None)


def _mentions(unit: Unit, name: str) -> bool:
    return bool(_search(unit, rf"\b{re.escape(name.partition('<')[0])}\b"))


def _with_keyword(unit: Unit, name: str) -> str:
    match = _search(unit, rf"\b(struct|union|enum)\s+{re.escape(name)}\s*\{{")
    return f"{match[1]} {name}" if match else ""


def _ask(unit: Unit, names: dict[int, str]) -> dict[int, CType]:
    """Each round follows pointers one step further. A name that is refused is left out."""
    questions = [TypeQuestion(root, ROOT) for root in names]
    rounds = 0
    while names:
        probe = type_probes.type_probe(names, questions, NAMESPACE if unit.outline else "")
        try:
            functions = dwarf.functions(unit.describe(extra=probe).ptx)
        except CompileError as error:
            blamed = probes.blamed_parts(error.log) & names.keys()
            if not blamed:
                raise
            names = {root: name for root, name in names.items() if root not in blamed}
            questions = [question for question in questions if question.root in names]
            continue
        records = {root: type_probes.root_record(functions, root) for root in names}
        facts = type_probes.answers(functions, len(questions))
        seen: set[DwarfRecord] = set()
        more = [
            TypeQuestion(root, path)
            for root, start in records.items()
            for record, path in reached_records(start, ROOT, seen)
            if record not in facts and (root, path) not in questions
        ]
        rounds += 1
        if not more or rounds == MAX_ROUNDS:
            converter = DebugTypes(facts, unit.enums)
            return {root: converter.whole(record) for root, record in records.items()}
        questions += more
    return {}
