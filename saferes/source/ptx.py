"""The kernels and globals that a piece of PTX defines."""

from __future__ import annotations

import re

_LINKAGE = r"^[ \t]*(?:\.(visible|weak|common)\s+)?"
_ENTRY = re.compile(rf"{_LINKAGE}\.entry\s+([\w$]+)\s*(?:\(([^)]*))?", re.MULTILINE)
_RESULT = r"(?:\.attribute\(.*?\)\s+)?(?:\([^)]*\)\s*)?"
_FUNCTION = re.compile(rf"{_LINKAGE}\.(?:entry|func)\s+{_RESULT}([\w$]+)", re.MULTILINE)
_VARIABLE = re.compile(
    r"^(?:\.(visible|weak|common) )?\.(global|const) [^\n=;\[]*?([\w$]+)\s*[\[=;]", re.MULTILINE
)
_RUNTIME_CALL = re.compile(rf"^\.extern\s+\.func\s+{_RESULT}_*cuda", re.MULTILINE)


def kernels(ptx: str) -> dict[str, int]:
    """The number of parameters of each, by symbol."""
    return {symbol: listed.count(".param") for _, symbol, listed in _ENTRY.findall(ptx)}


def variables(ptx: str) -> dict[str, bool]:
    """Whether each is in constant memory, by symbol."""
    return {symbol: space == "const" for _, space, symbol in _VARIABLE.findall(ptx)}


def linkages(ptx: str) -> dict[str, str]:
    """For each function and global: "visible", "weak", "common", or "" for a static one."""
    found = [*_FUNCTION.findall(ptx), *_VARIABLE.findall(ptx)]
    return {symbol: linkage for linkage, *_, symbol in found}


def calls_device_runtime(ptx: str) -> bool:
    return bool(_RUNTIME_CALL.search(ptx))
