"""One request as NVRTC takes it. Each question about a program is another compile of it."""

from __future__ import annotations

import os
import re

from saferes.backends.cuda import nvrtc
from saferes.errors import CompileError
from saferes.source.includes import reachable_headers
from saferes.source.logs import compile_error
from saferes.source.options import parse_options
from saferes.source.outline import Outline
from saferes.source.signature import Request
from saferes.source.standard_headers import implicit_definitions, stand_ins
from saferes.source.tokens import line_directive
from saferes.source.translation.rewriter import RENAMED
from saferes.source.translation.translate import NAMESPACE, translate

_OUTSIDE_SUBSET = (
    "This is OpenCL C, translated for CUDA. If it is valid OpenCL C, it is outside the subset that "
    'is translated: give a CUDA C++ version as cuda=, or open the session with backend="opencl".'
)
_MISSING_HEADER = (
    "Name the folder of your own headers in include_dirs=. The toolkit's come with the packages "
    "nvidia-cuda-runtime, nvidia-cuda-cccl and nvidia-cuda-crt, or from CUDA_HOME. NVRTC has no "
    "C++ standard library: use <cuda/std/...>."
)
_HOST_CODE = (
    "Only device code is compiled. Remove host code or put it under `#ifndef __CUDACC_RTC__`, and "
    'mark helpers `__device__`, or give options=["-default-device"].'
)
# NVRTC takes a kernel with a parameter of unknown type for a variable, and complains of that first.
_MISREAD_KERNEL = re.compile(
    r'"__global__" does not apply here|incomplete type "void"|A namespace scope variable without'
)
_ARCH = re.compile(r"(?:-arch|--gpu-architecture)(?:=|$)")
_NOT_WITH_DEBUG = re.compile(
    r"-G|--device-debug|-lineinfo|--generate-line-info|--?dopt.*|--?(?:Ofc|Ofast-compile).*"
)
_READS_FILES = re.compile(r"--?(?:pre-)?include\b.*")


class Unit:
    def __init__(self, request: Request, arch: int) -> None:
        self.request = request
        self.outline: Outline | None = None  # Of OpenCL C.
        self.headers: dict[str, str] = {}
        options = parse_options(request)
        self._stand_ins: dict[str, str] = {}
        self._depends: list[str] | None = []
        self._path = "program.cu"
        self._implicit = ""  # What nvcc would have defined, and the source turned out to need.
        folders = options.include_dirs
        if request.language == "opencl":
            try:
                translation = translate(request, options)
            except CompileError as error:
                raise self._error(error.log) from None
            self._text, self._described = translation.text, translation.abridged
            flags, self.outline = translation.flags, translation.outline
        else:
            flags = options.flags
            self._text = self._described = "".join(
                f"{line_directive(1, file)}{text}\n"
                for file, text in (
                    ("<structs>", request.declarations),
                    ("<options>", options.directives),
                    (request.filename, request.text),
                )
            )
            if folders:  # Or a header in the working folder would hide one of theirs.
                self._path = os.path.join(folders[0], self._path)
                folders += (os.getcwd(),) if request.filename.startswith("<") else ()
            self.headers, complete = reachable_headers(request.text, request.filename, folders)
            own = {os.path.basename(path) for path in self.headers}
            offered = stand_ins([request.text, *self.headers.values()])
            self._stand_ins = {name: text for name, text in offered.items() if name not in own}
            complete &= not any(map(_READS_FILES.fullmatch, flags))
            self._depends = [repr(self.headers)] if complete else None
        folders += nvrtc.toolkit_folders()
        self._flags = [*flags, *(f"-I{folder}" for folder in folders)]
        self._real, self._virtual = nvrtc.targets(arch)

    def compile(self, expression: str = "") -> nvrtc.Output:
        """Code to run. `expression` names a template's instance to make."""
        target = [] if any(map(_ARCH.match, self._flags)) else [self._real]
        return self._run(self._text, [*self._flags, *target], expression)

    def describe(self, expression: str = "", extra: str = "") -> nvrtc.Output:
        """PTX with debug records, of the program followed by `extra`."""
        flags = [flag for flag in self._flags if not _NOT_WITH_DEBUG.fullmatch(flag)]
        flags = [re.sub(r"^((?:-arch|--gpu-architecture)=)?sm_", r"\1compute_", f) for f in flags]
        target = [] if any(map(_ARCH.match, flags)) else [self._virtual]
        return self._run(self._described + extra, [*flags, *target, "-G"], expression)

    def _run(self, text: str, flags: list[str], expression: str) -> nvrtc.Output:
        while True:
            implicit = self._implicit
            job = nvrtc.Job(implicit + text, flags, expression, self._stand_ins, self._path)
            try:
                return nvrtc.compile_job(job, self._depends)
            except CompileError as error:
                wanted = [] if self.outline else implicit_definitions(error.log)
                if not (more := "".join(lines for lines in wanted if lines not in implicit)):
                    raise self._error(error.log) from None
                self._implicit = implicit + more

    def _error(self, log: str) -> CompileError:
        if '"__global__" does not apply here' in log and " is undefined" in log:
            log = "\n\n".join(d for d in log.split("\n\n") if not _MISREAD_KERNEL.search(d))
        if self.request.language == "opencl":
            log = "\n\n".join(map(_at_the_users_line, log.split("\n\n")))
            log = re.sub(rf"{NAMESPACE}|saferes_opencl::(?:saferes_)?|{RENAMED}", "", log)
            return compile_error(self.request, log, advice=_OUTSIDE_SUBSET)
        advice = _HOST_CODE if "host functions are not allowed" in log else ""
        advice = _MISSING_HEADER if "open source file" in log else advice
        return compile_error(self.request, log, advice=advice)


def _at_the_users_line(diagnostic: str) -> str:
    """An error inside a built-in function belongs to the line that uses it."""
    inside, _, message = diagnostic.partition("\n")[0].partition(": ")
    uses = re.findall(r"at line (\d+) of (.+)", diagnostic)
    if inside.startswith("<saferes>") and uses:
        return f"{uses[-1][1]}({uses[-1][0]}): {message}"
    return diagnostic
