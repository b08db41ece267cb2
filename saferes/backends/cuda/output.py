"""What a CUDA compiler makes of one source, and how the disk cache holds it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property

from saferes.backends import disk_cache
from saferes.source import ptx

_FORMAT = "2"  # Of the cache's entries.


@dataclass(frozen=True)
class Output:
    binary: bytes  # A cubin, or PTX with a final NUL.
    ptx: str = ""
    lowered: str = ""  # The symbol of the expression that was asked about.
    log: str = ""
    relocatable: bool = False  # It must be linked before it can run.
    stamps: dict[str, str] = field(default_factory=dict)  # Of files read that the key leaves out.

    @cached_property
    def kernels(self) -> dict[str, int]:
        return ptx.kernels(self.ptx)

    @cached_property
    def variables(self) -> dict[str, bool]:
        return ptx.variables(self.ptx)

    @cached_property
    def linkages(self) -> dict[str, str]:
        return ptx.linkages(self.ptx)


def cached(depends: Sequence[str] | None, make: Callable[[], Output]) -> Output:
    """`depends` is whatever decides the result, or None where that is not known."""
    if depends is None:
        return make()
    key = disk_cache.key_of([_FORMAT, *depends])
    if stored := disk_cache.load(key):
        described, _, binary = stored.partition(b"\0")
        output = Output(binary, *json.loads(described))
        if output.stamps == stamps_of(output.stamps):
            return output
    output = make()
    binary, *rest = astuple(output)
    disk_cache.store(key, json.dumps(rest).encode() + b"\0" + binary)
    return output


def stamps_of(paths: Iterable[str]) -> dict[str, str]:
    """For each that exists, something that changes with it."""
    found = {path: os.stat(path) for path in paths if os.path.exists(path)}
    return {path: f"{status.st_mtime_ns} {status.st_size}" for path, status in found.items()}
