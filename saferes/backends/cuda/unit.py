"""One source as a CUDA compiler takes it. Each question about it is another compile."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from saferes.backends.cuda.output import Output, cached
from saferes.backends.cuda.settings import read_settings
from saferes.errors import ArgumentError, CompileError
from saferes.source.logs import compile_error, warnings
from saferes.source.options import parse_options
from saferes.source.outline import Outline
from saferes.source.signature import Request
from saferes.structs.ctype import Scalar

_NOT_WITH_DEBUG = re.compile(
    r"-G|--device-debug|-lineinfo|--generate-line-info|--?dopt.*|--?(?:Ofc|Ofast-compile).*"
)
_NEEDS_DEVICE_RUNTIME = re.compile(
    r"device-side kernel launch|requires separate compilation|Unresolved extern function '_*cuda"
)
_UNRESOLVED = "If another source defines it, give them together, as in s.program([first, second])."


def changed(paths: Iterable[str]) -> ArgumentError:
    names = ", ".join(sorted(map(os.path.basename, paths))[:5]) or "a header"
    return ArgumentError(f"{names} changed since this program was built; build it again")


class Job(NamedTuple):
    text: str
    flags: list[str]
    target: str
    expression: str  # Names an instance of a template to make, or is empty.
    runs: bool  # Whether the code is to be run, or only read.


class Unit(ABC):
    """`arch` is a compute capability such as 90. `linked` says that there are other sources."""

    outline: Outline | None = None  # Of OpenCL C.
    enums: Mapping[str, Scalar] = {}  # Its enums, by the typedefs that they were translated to.
    # A subclass gives these.
    headers: dict[str, str]  # The texts of the user's own, by path.
    _search: list[str]  # The options that say where headers are.
    _text: str
    _described: str  # Enough of the text to tell what its kernels take.
    _depends: list[str] | None  # What else decides the code, or None where that is not known.

    def __init__(self, request: Request, arch: int, linked: bool = False) -> None:
        self.request = request
        self._options = parse_options(request)
        self._flags, chosen, relocatable = read_settings(self._options.flags, arch)
        self._relocatable = self._asked_relocatable = relocatable or linked
        self._implicit = ""  # Definitions that the source turned out to need.
        self._prepare()
        self._target = chosen or self._default_target(arch)
        self._link_target = self._target if self._target.startswith("sm") else f"sm_{arch}"

    @abstractmethod
    def _prepare(self) -> None:
        """Give what the class lists as a subclass's."""

    @abstractmethod
    def _default_target(self, arch: int) -> str: ...

    @abstractmethod
    def _attempt(self, job: Job) -> Output:
        """A `CompileError` from here carries the raw log."""

    @abstractmethod
    def link(self, binaries: dict[str, bytes], device_runtime: bool) -> bytes:
        """A cubin from relocatable code, by name. A `CompileError` carries the raw log."""

    def compile(self, expression: str = "") -> Output:
        """Code to run. `expression` names a template's instance to make."""
        return self._run(Job(self._text, self._flags, self._target, expression, True))

    def describe(self, expression: str = "", extra: str = "") -> Output:
        """PTX with debug records, of the source followed by `extra`."""
        flags = [*(flag for flag in self._flags if not _NOT_WITH_DEBUG.fullmatch(flag)), "-G"]
        target = self._target.replace("sm_", "compute_")
        return self._run(Job(self._described + extra, flags, target, expression, False))

    def warnings(self, output: Output) -> str:
        return warnings(self.request, output.log)

    @abstractmethod
    def _require_same_headers(self) -> None:
        """Raise `changed` unless a compile now reads what the first one did."""

    def _run(self, job: Job) -> Output:
        given = job, self._asked_relocatable, self.headers, self._search
        depends = None if self._depends is None else [*self._depends, repr(given)]
        return cached(depends, partial(self._make, job))

    def _make(self, job: Job) -> Output:
        try:
            output = self._attempt_until_it_fits(job)
        except CompileError:
            self._require_same_headers()
            raise
        self._require_same_headers()  # Afterwards, since one may be saved while the compiler runs.
        return output

    def _attempt_until_it_fits(self, job: Job) -> Output:
        """Only a refusal tells that a source needs the device runtime, or a definition."""
        while True:
            implicit, relocatable = self._implicit, self._relocatable
            flags = ["-rdc=true", *job.flags] if relocatable else job.flags
            try:
                output = self._attempt(job._replace(text=implicit + job.text, flags=flags))
                return replace(output, relocatable=relocatable)
            except CompileError as error:
                wanted = self._definitions_for(error.log)
                if more := "".join(lines for lines in wanted if lines not in implicit):
                    self._implicit = implicit + more
                elif not relocatable and _NEEDS_DEVICE_RUNTIME.search(error.log):
                    self._relocatable = True
                else:
                    raise self._error(error.log) from None

    def _definitions_for(self, log: str) -> Sequence[str]:
        return ()

    def _error(self, log: str, advice: str = "") -> CompileError:
        advice = _UNRESOLVED if "Unresolved extern function" in log else advice
        return compile_error(self.request, log, advice=advice)
