"""What goes into a compiler, and what it says about a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from saferes.structs.ctype import CType, Dialect


@dataclass(frozen=True)
class Request:
    """One program to compile."""

    text: str
    language: Dialect  # What `text` is written in.
    filename: str = "<source>"  # For messages.
    declarations: str = ""  # Generated structs and SR_PTR, for the backend's dialect.
    options: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    others: tuple[tuple[str, str], ...] = ()  # The name and the text of each further source.
    compiler: Literal["nvrtc", "nvcc"] = "nvrtc"  # On CUDA.

    @property
    def sources(self) -> tuple[tuple[str, str], ...]:
        """The name and the text of each, in order."""
        return ((self.filename, self.text), *self.others)

    def parts(self) -> list[Request]:
        """A request for each source by itself."""
        return [replace(self, text=text, filename=name, others=()) for name, text in self.sources]


@dataclass(frozen=True)
class Parameter:
    """One parameter as the user wrote it, with typedefs and macros resolved.

    `type` is what a "pointer" or "local" parameter points to, and the value's own type otherwise.
    Loaded binaries may have "unknown" parameters, whose `type` is `Opaque`.
    """

    name: str
    spelling: str  # For messages, such as "const real *".
    kind: Literal["pointer", "local", "value", "image", "sampler", "unknown"]
    type: CType
    read_only: bool = False
    takes_floats: bool | None = None  # Of an image, if its kernel shows that.


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    exact_threads: bool  # OpenCL C: it sees exactly `threads` work-items.
    needs_block: bool = False  # OpenCL C that uses barriers, local memory or groups.
    required_block: tuple[int, int, int] | None = None  # From reqd_work_group_size.
