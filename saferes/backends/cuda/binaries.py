"""PTX, cubins and fatbins that the user compiled."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from saferes.errors import ArgumentError, CompileError, LayoutError
from saferes.source.declared import TypeSource, without_source
from saferes.source.signature import Parameter, Signature
from saferes.structs.ctype import CType, Dialect, Struct

ELF = b"\x7fELF"
_FATBIN = b"\x50\xed\x55\xba"


def checked_image(binary: bytes) -> bytes:
    """The driver takes no length, so it would read past the end of a truncated image."""
    if binary.startswith(ELF):
        needed = 64
        if len(binary) >= needed:
            segments, sections = struct.unpack_from("<QQ", binary, 32)
            sizes = struct.unpack_from("<4H", binary, 54)
            needed = max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3])
    elif binary.startswith(_FATBIN):
        needed = sum(struct.unpack_from("<HQ", binary, 6)) if len(binary) >= 16 else 16
    elif b".version" in binary and b".target" in binary:
        return binary.removeprefix(b"\xef\xbb\xbf") + b"\0"
    else:
        raise CompileError("load() on CUDA takes PTX, a cubin or a fatbin; program() takes source")
    if len(binary) < needed:
        raise CompileError(f"the binary is truncated: it has {len(binary):,} of {needed:,} bytes")
    return binary


class LoadedBuild(TypeSource):
    """All that is known of such kernels is their symbols and the sizes of their parameters."""

    language: Dialect = "cuda"

    def __init__(self, kernels: dict[str, Signature]) -> None:
        self._kernels = kernels

    def names(self) -> list[str]:
        return [signature.name for signature in self._kernels.values()]

    def log(self) -> str:
        return ""

    def type_names(self) -> list[str]:
        return []

    def declared_types(self, names: Sequence[str]) -> dict[str, CType]:
        raise without_source()

    def symbol(self, name: str) -> str:
        if name in self._kernels:
            return name
        wanted = "".join(name.split())
        matches = [s for s, known in self._kernels.items() if "".join(known.name.split()) == wanted]
        if len(matches) > 1:
            raise ArgumentError(f"kernel {name!r} is overloaded; ask for one of {matches}")
        if not matches:
            raise ArgumentError(f"the program has no kernel {name!r}; it has {self.names()}")
        return matches[0]

    def signature(self, name: str) -> Signature:
        return self._kernels[self.symbol(name)]

    def require_layout(self, kernel: str, parameter: Parameter, given: Struct) -> None:
        if parameter.type.size not in (0, given.size):
            raise LayoutError(
                f"kernel {kernel!r} takes {parameter.type.size} bytes for {parameter.name!r}, "
                f"and {given.name} has {given.size}"
            )
