"""Compiles CUDA C++ and OpenCL C for CUDA, and says what their kernels take."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from saferes.backends.cuda.declared_types import (
    read_types,
    type_names_in,
    type_of_variable,
    typedefs_of,
)
from saferes.backends.cuda.linking import collisions, link
from saferes.backends.cuda.nvcc_unit import NvccUnit
from saferes.backends.cuda.nvrtc import nvrtc_problem
from saferes.backends.cuda.nvrtc_unit import NvrtcUnit
from saferes.backends.cuda.output import Output
from saferes.backends.cuda.parameters import ParameterReader
from saferes.backends.cuda.unit import Unit
from saferes.errors import ArgumentError, CompileError, UnsupportedError
from saferes.source.declared import TypeSource
from saferes.source.layouts import for_record, reached, require_same_layout
from saferes.source.lookup import not_found
from saferes.source.mangling import counterpart, plain_name, split_symbol, without_source
from saferes.source.outline import Outline
from saferes.source.scalars import built_in_type
from saferes.source.signature import Parameter, Request, Signature
from saferes.source.templates import kernel_templates
from saferes.source.translation.names import NAMESPACE, RENAMED
from saferes.structs.ctype import CType, Scalar, Struct

__all__ = ["CudaBuild", "Entry", "nvrtc_problem"]

_INSTANCE = re.compile(
    r"(?:::)?([A-Za-z_][\w:]{0,500})\s*<[\w :<>,*&+\-.()\[\]]{0,2000}>", re.ASCII
)
# String literals, tables of the maths library, statics of functions, the toolkit's own objects.
_TOOLKIT_SYMBOL = re.compile(r"\$|__|_Z[ZTG]")
_TOOLKIT_NAME = re.compile(r"__|(?:cuda|std|thrust|cub|cooperative_groups|nvcuda|nv)::")


@dataclass(frozen=True)
class Entry:
    signature: Signature
    symbol: str
    binary: bytes  # The build's own, or another for an instance of a template.
    # The symbols that the build's globals have in `binary`. A static one's differs by compile.
    variables: dict[str, str] = field(default_factory=dict)


class CudaBuild(TypeSource):
    """A compiled program. `arch` is a compute capability such as 90."""

    def __init__(self, request: Request, arch: int) -> None:
        kind = NvccUnit if request.compiler == "nvcc" else NvrtcUnit
        parts = request.parts() if request.language == "cuda" else [request]
        units = [kind(part, arch, linked=len(parts) > 1) for part in parts]
        self.language = request.language
        self._translated = request.language == "opencl"
        self._outputs: dict[Unit, Output] = {unit: unit.compile() for unit in units}
        self._readers = {unit: ParameterReader(unit) for unit in self._outputs}
        self.binary = link(self._outputs)
        self._owners = {s: unit for unit, output in self._outputs.items() for s in output.kernels}
        self._symbols = _by_name(self._owners)
        self._kernel_names = _by_squeezed(self._symbols)
        self._entries: dict[str, Entry] = {}
        self._variable_types: dict[str, CType | None] = {}
        variables = {
            symbol: constant
            for output in self._outputs.values()
            for symbol, constant in output.variables.items()
            if not (self._translated or _is_toolkits(symbol))
        }
        self.variables = list(variables.items())

    @cached_property
    def _templates(self) -> dict[str, list[Unit]]:
        """The sources that declare each."""
        found: dict[str, list[Unit]] = {}
        for unit in () if self._translated else self._outputs:
            texts = [unit.request.text, *unit.headers.values()]
            for name in dict.fromkeys(name for text in texts for name in kernel_templates(text)):
                found.setdefault(name, []).append(unit)
        return found

    @cached_property
    def _shared_kernel_names(self) -> dict[str, str]:
        return _kernel_collisions(self._outputs)

    def names(self) -> list[str]:
        own = (name for name in self._symbols if not name.startswith(("cub::", "thrust::")))
        return list(dict.fromkeys([*own, *self._templates]))

    def log(self) -> str:
        logs = (unit.warnings(output) for unit, output in self._outputs.items())
        return "\n".join(filter(None, logs))

    def signature(self, name: str) -> Signature:
        return self.entry(name).signature

    def entry(self, name: str) -> Entry:
        key = _squeezed(name)
        if key not in self._entries:
            self._entries.setdefault(key, self._find(name))  # Racing threads agree on one.
        return self._entries[key]

    def variable(self, name: str) -> str:
        """The symbol of a `__device__` or `__constant__` global."""
        symbols = {plain_name(symbol): symbol for symbol, _ in self.variables}
        if found := _matching("global", name, _by_squeezed(symbols)):
            shared = collisions(self._outputs, lambda output: output.variables, plain_name)
            _require_unique("global", symbols[found], shared)
            return symbols[found]
        raise not_found("__device__ or __constant__ global", name, list(symbols))

    def type_names(self) -> list[str]:
        return list(dict.fromkeys(name for unit in self._outputs for name in type_names_in(unit)))

    def typedefs(self) -> dict[str, str]:
        return {tag: name for unit in self._outputs for tag, name in typedefs_of(unit).items()}

    def declared_types(self, names: Sequence[str]) -> dict[str, CType]:
        return read_types(list(self._outputs), names)

    def variable_type(self, name: str) -> CType | None:
        try:
            symbol = self.variable(name)
        except ArgumentError:
            return None
        if symbol not in self._variable_types:
            unit = next(unit for unit, made in self._outputs.items() if symbol in made.variables)
            self._variable_types[symbol] = type_of_variable(unit, plain_name(symbol))
        return self._variable_types[symbol]

    def require_layout(self, kernel: str, parameter: Parameter, given: Struct) -> None:
        if isinstance(parameter.type, Struct):
            advice = _about_vectors(parameter.type) if self._translated else ""
            require_same_layout(for_record(parameter, given), given, kernel, parameter.name, advice)

    def _find(self, name: str) -> Entry:
        if found := _matching("kernel", name, self._kernel_names):
            return self._entry(found, self._symbols[found])
        templates = _by_squeezed(self._templates)
        if template := _matching("kernel", name, templates):
            raise ArgumentError(
                f"kernel {template!r} is a template; name it with its arguments, "
                f'as in "{template}<float, 8>"'
            )
        match = _INSTANCE.fullmatch(name.strip())
        if not match or self._translated:
            raise not_found("kernel", name, self.names())
        template = _matching("kernel", match[1], templates)
        expression = (template or match[1]) + match[0][match.end(1) :]
        errors = []
        for unit in self._templates[template] if template else self._outputs:
            try:
                output = unit.compile(expression)
            except CompileError as error:
                if template or not re.search(r"undefined|has no member|not a template", error.log):
                    errors.append(error)
                continue
            if output.lowered in self._owners:  # A source instantiates it too.
                return self._entry(plain_name(output.lowered), output.lowered)
            if symbol := counterpart(output.lowered, self._outputs[unit].kernels):
                return self._entry(plain_name(symbol), symbol)
            if output.lowered in output.kernels:  # Otherwise this source only declares it.
                return self._instance(unit, output, expression)
        raise errors[0] if errors else not_found("kernel", name, self.names())

    def _entry(self, name: str, symbol: str) -> Entry:
        _require_unique("kernel", symbol, self._shared_kernel_names)
        unit = self._owners[symbol]
        parameters = self._readers[unit].read(symbol, self._outputs[unit].kernels[symbol])
        if unit.outline:
            return Entry(_as_opencl(unit.outline, name, parameters[:-1]), symbol, self.binary)
        return Entry(Signature(name, tuple(parameters), False), symbol, self.binary)

    def _instance(self, unit: Unit, output: Output, expression: str) -> Entry:
        """The whole program again, with `output` in place of what `unit` gave at first."""
        symbol, outputs = output.lowered, {**self._outputs, unit: output}
        _require_unique("kernel", symbol, _kernel_collisions(outputs))
        shared = collisions(outputs, lambda output: output.variables, str)
        for variable, constant in self.variables:
            if variable in shared and not constant:  # It could not be copied between the binaries.
                raise UnsupportedError(
                    f"{shared[variable]} each have a global '{plain_name(variable)}', so "
                    f"{expression} cannot be added to the program. Rename one, or instantiate the "
                    "template in its source."
                )
        own = {plain_name(variable): variable for variable in output.variables}
        variables = {main: main for main, _ in self.variables}
        for main in variables.keys() & self._outputs[unit].variables:
            variables[main] = own.get(plain_name(main), main)
        parameters = ParameterReader(unit, expression).read(symbol, output.kernels[symbol])
        signature = Signature(plain_name(symbol), tuple(parameters), False)
        return Entry(signature, symbol, link(outputs), variables)


def _is_toolkits(variable: str) -> bool:
    made_up = _TOOLKIT_SYMBOL.match(without_source(variable))
    return bool(made_up or _TOOLKIT_NAME.match(plain_name(variable)))


def _kernel_collisions(outputs: dict[Unit, Output]) -> dict[str, str]:
    return collisions(outputs, lambda output: output.kernels, lambda s: repr(split_symbol(s)))


def _require_unique(kind: str, symbol: str, shared: dict[str, str]) -> None:
    if symbol in shared:
        raise ArgumentError(
            f"the {kind} name {plain_name(symbol)!r} is ambiguous: {shared[symbol]} each have "
            "their own. Rename one, or define it in one source only."
        )


def _as_opencl(outline: Outline, name: str, compiled: list[Parameter]) -> Signature:
    """Address spaces, spellings and enums are OpenCL's; layouts are those of the compiled code."""
    kernel = outline.kernels[name]
    written = (argument.parameter() for argument in kernel.arguments)
    parameters = tuple(
        own if isinstance(own.type, Scalar) and own.type.enum else replace(own, type=found.type)
        for own, found in zip(written, compiled, strict=True)
    )
    return Signature(name, parameters, True, outline.needs_block(name), kernel.required_block)


def _about_vectors(declared: Struct) -> str:
    """Why a struct of OpenCL C and a class with the very same fields may differ on CUDA."""
    for path, held in reached(declared):
        if isinstance(held, Scalar) and held.lanes == 3 and held.size == 4 * held.dtype.itemsize:
            return (
                f"{path} is a 3-vector. In a struct that OpenCL C source declares it takes "
                f"{held.size} bytes, but in a @gpu.struct on CUDA {held.size * 3 // 4}. A 4-vector "
                "in both definitions would fit.\n"
            )
        if held == built_in_type("double4", "opencl"):
            return (
                f"{path} is a double4. In a struct that OpenCL C source declares it is aligned to "
                "32 bytes, but in a @gpu.struct on CUDA to 16.\n"
            )
    return ""


def _by_name(symbols: Iterable[str]) -> dict[str, str]:
    """Overloads are told apart by their parameters, as in "scale(float*, int)"."""
    split = {symbol: split_symbol(symbol) for symbol in symbols}
    uses = Counter(name for name, _ in split.values())
    named = {}
    for symbol, (name, types) in split.items():
        name = name if uses[name] == 1 else f"{name}({', '.join(types or ())})"
        named[name.removeprefix(NAMESPACE).removeprefix(RENAMED)] = symbol
    return named


def _by_squeezed(names: Iterable[str]) -> dict[str, str]:
    return {_squeezed(name): name for name in names}


def _matching(kind: str, name: str, known: dict[str, str]) -> str | None:
    """The one of `known` that `name` means. Namespaces may be left out where that is clear."""
    wanted = _squeezed(name).removeprefix("::")
    if wanted in known:
        return known[wanted]
    pattern = re.compile(rf"(?:\w+::)*{re.escape(wanted)}(?:\(.*\))?")
    found = [candidate for key, candidate in known.items() if pattern.fullmatch(key)]
    if len(found) > 1:
        raise ArgumentError(f"the {kind} name {name!r} is ambiguous; ask for one of {found}")
    return found[0] if found else None


def _squeezed(name: str) -> str:
    return re.sub(r" (?=\W)|(?<=\W) ", "", " ".join(name.split()))
