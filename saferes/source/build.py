"""What the runtime asks of a compiled program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from saferes.source.signature import Parameter, Signature
from saferes.structs.ctype import CType, Dialect, Struct


class Build(Protocol):
    """Its methods may compile, so callers hold no lock. Threads may share it."""

    language: Dialect  # What its source is written in.

    def names(self) -> list[str]:
        """The kernels as the user would name them, templates included."""

    def log(self) -> str:
        """The compiler's warnings, in the user's files and lines."""

    def signature(self, name: str) -> Signature:
        """Raises an `ArgumentError` that lists `names()` if there is no such kernel."""

    def require_layout(self, kernel: str, parameter: Parameter, given: Struct) -> None:
        """Raise a `LayoutError` naming the field unless the parameter's struct is `given`.

        `kernel` is the name that `signature` was asked for. Layouts count, type names do not.
        """

    def type_names(self) -> list[str]:
        """What the user's files seem to declare. Only `declared_types` can be sure."""

    def typedefs(self) -> dict[str, str]:
        """By tag, the first typedef that is written with it, as in `typedef struct node_s Node`."""

    def declared_types(self, names: Sequence[str]) -> dict[str, CType]:
        """Those of `names` that are types, as the compiler lays them out, flaws and all."""

    def variable_type(self, name: str) -> CType | None:
        """Of a CUDA `__constant__` or `__device__` global. None where that is not known."""
