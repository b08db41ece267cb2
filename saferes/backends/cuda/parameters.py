"""Asks the compiler what a kernel's parameters are."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from saferes.backends.cuda.unit import Unit
from saferes.errors import CompileError, UnsupportedError
from saferes.source import dwarf, probes
from saferes.source.debug_types import (
    DebugTypes,
    declared_parameters,
    fits_int,
    missing_definitions,
    pointee,
)
from saferes.source.dwarf import DwarfRecord, Tag
from saferes.source.mangling import counterpart, plain_name, split_symbol
from saferes.source.signature import Parameter

MAX_ROUNDS = 32  # Each one follows pointers that the program never does, one step further.


class ParameterReader:
    """For the kernels of `unit`, or for the instance of a template that `expression` names."""

    def __init__(self, unit: Unit, expression: str = "") -> None:
        self._unit = unit
        self._expression = expression

    @cached_property
    def _functions(self) -> dict[str, DwarfRecord]:
        return dwarf.functions(self._unit.describe(self._expression).ptx)

    @cached_property
    def _uses_of_name(self) -> Counter[str]:
        return Counter(map(plain_name, self._functions))

    def read(self, symbol: str, count: int) -> list[Parameter]:
        """`count` is how many the compiled kernel has."""
        name = plain_name(symbol)
        overloaded = not self._expression and self._uses_of_name[name] > 1
        parameters = _read(self._unit, self._functions, symbol, self._expression, overloaded)
        if len(parameters) != count:
            raise UnsupportedError(
                f"the compiler does not describe every parameter of kernel '{name}'"
            )
        return parameters


def _read(
    unit: Unit, functions: dict[str, DwarfRecord], symbol: str, expression: str, overloaded: bool
) -> list[Parameter]:
    """`functions` are the records of `unit.describe(expression)`. They nearly always suffice."""
    name, types = split_symbol(symbol)
    address = f"&::{name}" if not expression else f"&{expression}"
    if overloaded and types:
        address = f"(void (*)({', '.join(types)})){address}"
    records = declared_parameters(_find(functions, symbol))
    arguments = [probes.argument(address, index) for index in range(len(records))]
    enums: dict[int, str] = {}
    for index, record in enumerate(records):
        held, by_address, _ = pointee(record.type)
        if held and held.tag == Tag.ENUM and not fits_int(held):
            enums[index] = "*" * by_address + arguments[index]
    structs: list[str] = []
    refused: set[str] = set()
    integers: dict[int, DwarfRecord | None] = {}
    for _ in range(MAX_ROUNDS):
        missing = [
            path
            for record, argument in zip(records, arguments, strict=True)
            for path in missing_definitions(record, argument)
            if path not in structs and path not in refused
        ]
        if not missing and len(integers) == len(enums):
            break
        asked = structs + missing
        try:
            output = unit.describe(expression, probes.probe(asked, list(enums.values())))
        except CompileError as error:  # A private member is in the way, say.
            blamed = {asked[index] for index in probes.blamed_parts(error.log)} - set(structs)
            if not blamed:
                break
            refused |= blamed  # Those stay incomplete.
            continue
        structs = asked
        functions = dwarf.functions(output.ptx)
        records = declared_parameters(_find(functions, symbol))
        answers = declared_parameters(functions[probes.PROBE])
        integers = {index: answer.type for index, answer in zip(enums, answers, strict=True)}
    converter = DebugTypes(enums=unit.enums)
    return [converter.parameter(i, record, integers.get(i)) for i, record in enumerate(records)]


def _find(functions: dict[str, DwarfRecord], symbol: str) -> DwarfRecord:
    if found := counterpart(symbol, functions):
        return functions[found]
    raise UnsupportedError(
        f"the compiler does not say what the parameters of kernel '{plain_name(symbol)}' are"
    )
