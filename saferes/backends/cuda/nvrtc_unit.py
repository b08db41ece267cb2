"""CUDA C++ device code, or OpenCL C, as NVRTC takes it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from saferes.backends.cuda import nvjitlink, nvrtc
from saferes.backends.cuda.output import Output
from saferes.backends.cuda.settings import best_target
from saferes.backends.cuda.unit import Job, Unit, changed
from saferes.errors import CompileError, UnsupportedError
from saferes.source.includes import Headers, find_header, in_memory, reachable_headers
from saferes.source.logs import warnings
from saferes.source.standard_headers import implicit_definitions, stand_ins
from saferes.source.tokens import joined, tokenize
from saferes.source.translation.names import NAMESPACE, RENAMED
from saferes.source.translation.translate import nvrtc_flags, translate

_OUTSIDE_SUBSET = (
    "This is OpenCL C, translated for CUDA. If it is valid OpenCL C, it is outside the subset that "
    'is translated: give a CUDA C++ version as cuda=, or open the session with backend="opencl".'
)
_MISSING_HEADER = (
    "Name the folder of your own headers in include_dirs=. The toolkit's come with the packages "
    "nvidia-cuda-runtime, nvidia-cuda-cccl and nvidia-cuda-crt, or from CUDA_HOME. NVRTC has none "
    'of the host\'s headers: give compiler="nvcc", or use <cuda/std/...>.'
)
_PYOPENCL_HEADER = (
    "pyopencl's headers are OpenCL C, and this was compiled as CUDA C++. If it is OpenCL C, give "
    'language="opencl". CUDA C++ has <cuda/std/complex> and <cuComplex.h> for complex numbers.'
)
_HOST_CODE = (
    'NVRTC compiles only device code. Give compiler="nvcc", or put host code under '
    '`#ifndef __CUDACC_RTC__`. Mark helpers `__device__`, or give options=["-default-device"].'
)
_EMPTY_ARRAY = re.compile(r'incomplete type "[^"]*\[\][^"]*"|size of an array must be greater')
_FOR_EMPTY_ARRAYS = (
    "NVRTC has no arrays without a length. End the struct with `items[1]`, which takes any number "
    "of items"
)
# NVRTC takes a kernel with a parameter of unknown type for a variable, and complains of that first.
_MISREAD_KERNEL = re.compile(
    r'"__global__" does not apply here|incomplete type "void"|A namespace scope variable without'
)
_READS_FILES = re.compile(r"--?(?:pre-)?include(?:=(.*))?")


class NvrtcUnit(Unit):
    def _prepare(self) -> None:
        request, folders = self.request, self._options.include_dirs
        self.headers, complete = {}, True
        self._served: dict[str, str] = {}  # Headers by name, which NVRTC takes from memory.
        self._watched: Headers | None = None  # Where NVRTC may open files as well.
        self._path = "program.cu"
        if request.language == "opencl":
            try:
                translation = translate(request, self._options)
                self._flags = nvrtc_flags(self._flags, translation)
            except CompileError as error:
                raise self._error(error.log) from None
            self._text, self._described = translation.text, translation.abridged
            self.outline, self.enums = translation.outline, translation.enums
        else:
            if folders:  # Or a header in the working folder would hide one of theirs.
                self._path = os.path.join(folders[0], self._path)
                folders += () if self._options.own_dirs else (os.getcwd(),)
            complete = self._prepare_cuda(folders)
        self._search = [f"-I{folder}" for folder in folders + nvrtc.toolkit_folders()]
        complete &= not any(map(_READS_FILES.fullmatch, self._flags))
        self._depends = [nvrtc.identity(), repr(self._served)] if complete else None

    def _prepare_cuda(self, folders: tuple[str, ...]) -> bool:
        """Returns whether every header that the source can ask for is known."""
        request, macros = self.request, self._options.directives
        # The macros reach the headers that the structs need, but not the names of their fields.
        needed = "".join(re.findall(r"(?m)^#include .*\n", request.declarations))
        hidden = "".join(re.findall(r"(?m)^#undef .*\n", macros))
        text = joined(
            ("<options>", macros + self._take_pre_includes(folders) + needed + hidden),
            ("<structs>", request.declarations),
            ("<options>", macros),
            (request.filename, request.text),
        )
        found = reachable_headers(text, request.filename, folders)
        self.headers, self._watched = found.texts, None if found.complete else found
        self._text, served = in_memory(text, request.filename, folders, found)
        self._described = self._text
        own = {os.path.basename(path) for path in self.headers}
        offered = stand_ins([request.text, *self.headers.values()])
        self._served = {name: text for name, text in offered.items() if name not in own} | served
        return found.complete

    def _take_pre_includes(self, folders: tuple[str, ...]) -> str:
        """The `-include` options, as lines of source."""
        flags, self._flags, directives = iter(self._flags), [], ""
        for flag in flags:
            if match := _READS_FILES.fullmatch(flag):
                name = match[1] or next(flags, "")
                path = find_header(tokenize(f'"{name}"'), "<options>", folders)
                directives += f'#include "{path or name}"\n'
            else:
                self._flags.append(flag)
        return directives

    def _require_same_headers(self) -> None:
        if self._watched and (paths := self._watched.changes()):
            raise changed(paths)

    def _default_target(self, arch: int) -> str:
        if target := best_target(arch, nvrtc.known_archs()):
            return target
        raise UnsupportedError(
            f"NVRTC {'.'.join(map(str, nvrtc.version()))} cannot compile for compute capability "
            f"{arch / 10}. Install 'saferes[cuda12]', or use backend=\"opencl\"."
        )

    def _attempt(self, job: Job) -> Output:
        flags = [*job.flags, *self._search, f"-arch={job.target}"]
        return nvrtc.run(job.text, flags, job.expression, self._served, self._path)

    def link(self, binaries: dict[str, bytes], device_runtime: bool) -> bytes:
        return nvjitlink.link(binaries, self._link_target, device_runtime)

    def warnings(self, output: Output) -> str:
        if not self.outline:
            return super().warnings(output)
        own = (said for said in output.log.split("\n\n") if not said.startswith("<saferes>"))
        return warnings(self.request, _untranslated("\n\n".join(own)))

    def _definitions_for(self, log: str) -> Sequence[str]:
        return () if self.outline else implicit_definitions(log)

    def _error(self, log: str, advice: str = "") -> CompileError:
        if '"__global__" does not apply here' in log and " is undefined" in log:
            log = "\n\n".join(d for d in log.split("\n\n") if not _MISREAD_KERNEL.search(d))
        if self.request.language == "opencl":
            log = "\n\n".join(map(_at_the_users_line, log.split("\n\n")))
            advice = f"{_FOR_EMPTY_ARRAYS}." if _EMPTY_ARRAY.search(log) else _OUTSIDE_SUBSET
            return super()._error(_untranslated(log), advice)
        advice = (
            _HOST_CODE if re.search("host functions are not|allowed in JIT mode", log) else advice
        )
        if _EMPTY_ARRAY.search(log):
            advice = f'{_FOR_EMPTY_ARRAYS}, or give compiler="nvcc".'
        if 'open source file "pyopencl-' in log:
            return super()._error(log, _PYOPENCL_HEADER)
        return super()._error(log, _MISSING_HEADER if "open source file" in log else advice)


def _untranslated(log: str) -> str:
    return re.sub(rf"{NAMESPACE}|saferes_opencl::(?:saferes_)?|{RENAMED}", "", log)


def _at_the_users_line(diagnostic: str) -> str:
    """An error inside a built-in function belongs to the line that uses it."""
    inside, _, message = diagnostic.partition("\n")[0].partition(": ")
    uses = re.findall(r"at line (\d+) of (.+)", diagnostic)
    if inside.startswith("<saferes>") and uses:
        return f"{uses[-1][1]}({uses[-1][0]}): {message}"
    return diagnostic
