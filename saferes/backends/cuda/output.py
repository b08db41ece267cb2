"""What a CUDA compiler makes of one source, and how the disk cache holds it."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

from saferes.backends import disk_cache
from saferes.source import ptx

_FORMAT = "3"  # Of the cache's entries.


@dataclass(frozen=True)
class Output:
    binary: bytes  # A cubin, or PTX with a final NUL.
    ptx: str = ""
    lowered: str = ""  # The symbol of the expression that was asked about.
    log: str = ""
    relocatable: bool = False  # It must be linked before it can run.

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
        return Output(binary, *json.loads(described))
    output = make()
    binary, *rest = astuple(output)
    disk_cache.store(key, json.dumps(rest).encode() + b"\0" + binary)
    return output
