"""What the runtime asks of a compiled program."""

from __future__ import annotations

from typing import Protocol

from saferes.source.signature import Parameter, Signature
from saferes.structs.ctype import Struct


class Build(Protocol):
    """Its methods may compile, so callers hold no lock. Threads may share it."""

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
