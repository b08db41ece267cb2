"""A whole `.cu` file as nvcc takes it. Its host code is parsed, and then left out."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from saferes.backends.cuda.nvcc import Nvcc, Preprocessed
from saferes.backends.cuda.output import Output, cached
from saferes.backends.cuda.settings import best_target
from saferes.backends.cuda.unit import Job, Unit, changed
from saferes.errors import ArgumentError, CompileError, UnsupportedError
from saferes.source.dialect import is_utf16
from saferes.source.includes import reachable_headers
from saferes.source.mangling import counterpart
from saferes.source.signature import Request
from saferes.source.tokens import joined

_INSTANCE = "saferes_instance"
# nvcc keeps no debug record of such a parameter if the kernel does not use it.
_NO_GRID_CONSTANTS = "#undef __grid_constant__\n#define __grid_constant__\n"
# nvcc has ptxas check even bare PTX, which is slow, and fails on unusual letters in a file's name.
_NO_PTXAS = "-Xptxas=--version"
_NO_HOST_COMPILER = re.compile(r"host compiler properties|cc1plus.*(?:No such file|execvp)")
_HOST_COMPILER = (
    "nvcc needs a C++ compiler. Install g++, or name one in the variable NVCC_CCBIN or with -ccbin."
)
_MISSING_HEADER = (
    "Name the header's folder in include_dirs=. Those of cuBLAS, cuRAND and the like come with "
    "those libraries."
)


class NvccUnit(Unit):
    def __init__(self, request: Request, arch: int, linked: bool = False) -> None:
        super().__init__(request, arch, linked)
        # Only the preprocessor can tell which headers count, so its output is in the cache's key.
        self._reading = self._read()
        self._stamps = _stamps_of({*self._reading.paths, *self.headers})
        self._depends = [self._nvcc.identity, self._directives, self._reading.digest]

    def _prepare(self) -> None:
        request = self.request
        if request.language != "cuda":
            raise ArgumentError(
                f'{request.filename} is OpenCL C, and compiler="nvcc" builds CUDA C++. Leave '
                "compiler= out, or give a CUDA C++ version as cuda=."
            )
        self._nvcc = Nvcc()
        own, given = self._options.own_dirs, self._options.given_dirs
        self._found = reachable_headers(request.text, request.filename, given)
        self.headers = self._found.texts
        # With -I, a program called `random` beside the source would be taken for <random>.
        self._search = [*(f"-iquote{path}" for path in own), *(f"-I{path}" for path in given)]
        if not own and os.getcwd() not in given:
            self._search.append(f"-idirafter{os.getcwd()}")
        self._directives = joined(("<options>", self._options.directives))
        self._text = joined(("<structs>", request.declarations), (request.filename, request.text))
        self._described = _NO_GRID_CONSTANTS + self._text

    def _read(self) -> Preprocessed:
        flags = ["-rdc=true", *self._flags] if self._asked_relocatable else self._flags
        try:
            return self._nvcc.read(self._text, self._directives, self._search, flags, self._target)
        except CompileError as error:
            raise self._error(error.log) from None

    def _require_same_headers(self) -> None:
        if paths := self._found.changes():
            raise changed(paths)
        try:
            now = self._read()
        except CompileError:
            now = self._reading._replace(digest="")
        if now.digest != self._reading.digest:
            edited = _touched(self._stamps)
            raise changed(edited or now.paths - self._reading.paths)

    def _default_target(self, arch: int) -> str:
        if target := best_target(arch, self._nvcc.known_archs):
            return target
        raise UnsupportedError(
            f"{self._nvcc.path} cannot compile for compute capability {arch / 10}. Put the nvcc of "
            "an older CUDA toolkit first on PATH."
        )

    def compile(self, expression: str = "") -> Output:
        if not expression:
            return super().compile()
        named = self.describe(expression).lowered
        output = super().compile(expression)
        return replace(output, lowered=counterpart(named, output.kernels) or named)

    def _attempt(self, job: Job) -> Output:
        text = job.text
        if job.expression:
            # Taking its address makes an instance. On the device, that also shows its symbol.
            variable = f"{'' if job.runs else '__device__'} void *{_INSTANCE}"
            text += joined(("<name>", f"{variable} = (void *)&{job.expression};"))
        flags = job.flags if job.runs else [_NO_PTXAS, *job.flags]
        before = _stamps_of(self._stamps)
        output = self._nvcc.compile(text, self._directives, self._search, flags, job.target)
        if saved := _touched(before):  # It may be changed back by now.
            raise changed(saved)
        named = re.search(rf"\b{_INSTANCE} = ([\w$]+);", output.ptx)
        return replace(output, lowered=named[1] if named else "")

    def link(self, binaries: dict[str, bytes], device_runtime: bool) -> bytes:
        given = binaries, self._link_target, device_runtime
        return cached([self._nvcc.identity, repr(given)], partial(self._nvcc.link, *given)).binary

    def _error(self, log: str, advice: str = "") -> CompileError:
        if _NO_HOST_COMPILER.search(log):
            advice = _HOST_COMPILER
        elif wide := [path for path in self.headers if path in log and is_utf16(path)]:
            advice = f"{wide[0]} is in UTF-16, which nvcc cannot read. Save it as UTF-8."
        elif re.search(r"fatal error: .*(?:No such file|file not found)", log):
            advice = _MISSING_HEADER
        return super()._error(log, advice)


def _stamps_of(paths: Iterable[str]) -> dict[str, tuple[int, int] | None]:
    """For each file, something that changes with it."""
    found = {path: os.stat(path) if os.path.exists(path) else None for path in paths}
    return {path: (now.st_mtime_ns, now.st_size) if now else None for path, now in found.items()}


def _touched(stamps: dict[str, tuple[int, int] | None]) -> set[str]:
    return {path for path, stamp in _stamps_of(stamps).items() if stamp != stamps[path]}
