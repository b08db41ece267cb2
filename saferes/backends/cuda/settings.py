"""The options that decide what kind of code is made. saferes acts on these itself."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from saferes.errors import ArgumentError

_WITH_VALUE = {
    "-arch": "arch",
    "--gpu-architecture": "arch",
    "-gencode": "arch",
    "--generate-code": "arch",
    "-rdc": "rdc",
    "--relocatable-device-code": "rdc",
}
_RELOCATABLE = ("-dc", "--device-c")
_TARGET = re.compile(r"\b(?:sm|compute)_(\d+)[af]?\b")


class Settings(NamedTuple):
    flags: list[str]  # All the other options.
    target: str | None  # Such as "sm_90a", or "compute_90" for PTX alone.
    relocatable: bool


def read_settings(options: Sequence[str], arch: int) -> Settings:
    """Of several targets, as a makefile lists them, the one for `arch` is taken."""
    flags, relocatable = [], False
    targets: list[re.Match[str]] = []
    words = iter(options)
    for word in words:
        name, _, value = word.partition("=")
        if name not in _WITH_VALUE:
            relocatable |= word in _RELOCATABLE
            flags += [] if word in _RELOCATABLE else [word]
            continue
        value = value or next(words, "")
        if _WITH_VALUE[name] == "rdc":
            if value not in ("true", "false"):
                raise ArgumentError(f"the option {name} is true or false, not {value!r}")
            relocatable = value == "true"
        elif named := list(_TARGET.finditer(value)):
            targets += named
        elif value not in ("native", "all", "all-major"):
            raise ArgumentError(f"the option {name} takes a target like sm_{arch}, not {value!r}")
    targets.sort(key=lambda t: (int(t[1]) <= arch, int(t[1]), t[0].startswith("sm"), len(t[0])))
    target = targets[-1][0] if targets else None
    if target and target[-1].isdigit() and int(targets[-1][1]) // 10 < arch // 10:
        target = f"compute_{targets[-1][1]}"  # An older family's code runs only by way of PTX.
    return Settings(flags, target, relocatable)


def best_target(arch: int, known: Sequence[int]) -> str | None:
    """For a GPU that is newer than the compiler it is PTX, which the driver compiles."""
    if arch in known:
        return f"sm_{arch}"
    older = [number for number in known if number < arch]
    return f"compute_{max(older)}" if older else None
