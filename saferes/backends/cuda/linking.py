"""Makes one binary of a program's compiled sources, and says where their names collide."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from saferes.backends.cuda.binaries import ELF
from saferes.backends.cuda.output import Output
from saferes.backends.cuda.unit import Unit
from saferes.errors import CompileError
from saferes.source.mangling import plain_name
from saferes.source.ptx import calls_device_runtime
from saferes.source.tokens import code_only

_PART = "saferes_part"
_UNDEFINED = re.compile(rf"Undefined reference to '([^']+)' in '[^']*{_PART}(\d+)")


def link(outputs: dict[Unit, Output]) -> bytes:
    units = list(outputs)
    if not outputs[units[0]].relocatable:
        return outputs[units[0]].binary
    _refuse_duplicates(outputs)
    binaries = {
        f"{_PART}{index}.{'cubin' if output.binary.startswith(ELF) else 'ptx'}": output.binary
        for index, output in enumerate(outputs.values())
    }
    try:
        return units[0].link(binaries, any(calls_device_runtime(o.ptx) for o in outputs.values()))
    except CompileError as error:
        problems = [
            f"{_place(units[int(index)], symbol)}: error: no source defines '{plain_name(symbol)}'"
            for symbol, index in _UNDEFINED.findall(error.log)
        ]
        if not problems:
            raise _error([error.log], "If the linker is older than the code, upgrade it.") from None
        raise _error(
            problems,
            "Add the source that does to the list. A definition must not be static or inline, and "
            'must agree with its declaration in types and in extern "C".',
        ) from None


def collisions(
    outputs: dict[Unit, Output],
    symbols: Callable[[Output], Iterable[str]],
    name: Callable[[str], object],
) -> dict[str, str]:
    """The files that share a `name`, by symbol, where it means something else in each."""
    if len(outputs) == 1:
        return {}
    found: dict[object, list[tuple[Unit, str]]] = defaultdict(list)
    for unit, output in outputs.items():
        for symbol in symbols(output):
            found[name(symbol)].append((unit, symbol))
    return {
        symbol: " and ".join(unit.request.filename for unit, _ in places)
        for places in found.values()
        if len(places) > 1 and not all(outputs[unit].linkages[s] for unit, s in places)
        for _, symbol in places
    }


def _refuse_duplicates(outputs: dict[Unit, Output]) -> None:
    """nvJitLink only prints a complaint about these, and takes the first."""
    owners: dict[str, Unit] = {}
    problems = [
        f"{_place(unit, symbol)}: error: '{plain_name(symbol)}' is also defined at "
        f"{_place(owners[symbol], symbol)}"
        for unit, output in outputs.items()
        for symbol, linkage in output.linkages.items()
        if linkage == "visible" and owners.setdefault(symbol, unit) is not unit
    ]
    if problems:
        raise _error(problems, "Keep one definition, or mark each one static.")


def _place(unit: Unit, symbol: str) -> str:
    """Compiled code has no lines, so this is the first that holds the name."""
    word = re.escape(plain_name(symbol).partition("<")[0].rpartition("::")[2])
    for file, text in [(unit.request.filename, unit.request.text), *unit.headers.items()]:
        if match := re.search(rf"\b{word}\b", code := code_only(text)):
            line = code.count("\n", 0, match.start()) + 1
            return f"{file}:{line}"
    return unit.request.filename


def _error(problems: list[str], advice: str) -> CompileError:
    log = "\n".join(problems)
    return CompileError(f"the program did not link:\n{log}\n{advice}", log)
