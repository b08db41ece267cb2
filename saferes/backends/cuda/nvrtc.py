"""Runs NVRTC. None of this needs a GPU or its driver."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from saferes.backends.cuda.output import Output
from saferes.errors import ArgumentError, CompileError, DeviceError

_INVALID_OPTION, _COMPILATION = 5, 6
INSTALL = "pip install 'saferes[cuda]' (or 'saferes[cuda12]' for a CUDA 12 driver)"


def nvrtc_problem() -> str | None:
    """Why NVRTC cannot be used, and the cure. None if it can."""
    try:
        version()
    except Exception as error:  # The binding's type for a missing library varies by release.
        reason = str(error).strip().partition("\n")[0][:200]
        return f"NVRTC, the CUDA compiler, cannot be loaded ({reason}); {INSTALL}"
    return None


@cache
def version() -> tuple[int, int]:
    major, minor = _call("nvrtcVersion")
    return major, minor


def known_archs() -> list[int]:
    return list(_call("nvrtcGetSupportedArchs")[0])


@cache
def toolkit_folders() -> tuple[str, ...]:
    """Where the toolkit's headers are: those installed by pip, and then one installed toolkit."""
    major = version()[0]
    parts = [f"cu{major}"] if major >= 13 else ["cuda_runtime", "cuda_cccl", "cuda_nvcc"]
    found = [os.path.join(entry, "nvidia", part, "include") for entry in sys.path for part in parts]
    roots = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    if nvcc := shutil.which("nvcc"):
        roots.append(os.path.dirname(os.path.dirname(os.path.realpath(nvcc))))
    installed = (
        os.path.join(root, *inside, "include")
        for root in filter(None, [*roots, "/usr/local/cuda"])
        for inside in ((), ("targets", "x86_64-linux"), ("targets", "sbsa-linux"))
    )
    found += [folder for folder in installed if _major_of(folder) == major][:1]
    with_cccl = (path for folder in found for path in (folder, os.path.join(folder, "cccl")))
    return tuple(dict.fromkeys(map(os.path.abspath, filter(os.path.isdir, with_cccl))))


def _major_of(folder: str) -> int | None:
    with suppress(OSError), open(os.path.join(folder, "cuda_runtime_api.h"), "rb") as header:
        for line in header:
            if line.split()[:2] == [b"#define", b"CUDART_VERSION"]:
                return int(line.split()[2]) // 1000
    return None


@cache
def identity() -> str:
    """Changes when NVRTC or the toolkit's headers are upgraded."""
    return repr((version(), [os.stat(folder).st_mtime_ns for folder in toolkit_folders()]))


def run(
    text: str, flags: Sequence[str], expression: str, headers: dict[str, str], path: str
) -> Output:
    """`headers` are texts by name. NVRTC looks for others beside `path` before anywhere else.

    A `CompileError` from here carries the raw log.
    """
    if os.name == "nt":
        text, headers, path = _with_ascii_names(text, headers, path)
    included = [
        [part.encode(errors="replace") for part in parts] for parts in (headers.values(), headers)
    ]
    source = text.encode(errors="replace"), os.fsencode(path)
    [program] = _call("nvrtcCreateProgram", *source, len(headers), *included)
    try:
        if expression:
            _call("nvrtcAddNameExpression", program, expression.encode())
        try:
            _call("nvrtcCompileProgram", program, len(flags), [_encoded(f) for f in flags])
        except DeviceError as error:
            log = _text(_fetch("ProgramLog", program))
            if error.code not in (_INVALID_OPTION, _COMPILATION):
                log = f"{log}\n{error}"
            raise CompileError(log, log) from None
        ptx = _fetch("PTX", program)
        if not ptx.strip(b"\0"):
            raise ArgumentError(f"the options {flags} make NVRTC give no code that can run")
        lowered = (
            _call("nvrtcGetLoweredName", program, expression.encode()) if expression else [b""]
        )
        binary = _fetch("CUBIN", program) or ptx
        return Output(binary, _text(ptx), lowered[0].decode(), _text(_fetch("ProgramLog", program)))
    finally:
        _call("nvrtcDestroyProgram", program)


def _encoded(flag: str) -> bytes:
    """On Windows NVRTC opens files by their names in the system's code page."""
    return flag.encode("mbcs", "replace") if os.name == "nt" else os.fsencode(flag)


def _with_ascii_names(
    text: str, headers: dict[str, str], path: str
) -> tuple[str, dict[str, str], str]:
    """On Windows NVRTC finds a text in memory by no other name. `#line` keeps the true ones."""

    def plain(name: str) -> str:
        return name.encode("ascii", "xmlcharrefreplace").decode()

    def redirected(text: str) -> str:
        return re.sub(r'#include "(.*?)"', lambda m: plain(m[0]) if m[1] in headers else m[0], text)

    return redirected(text), {plain(n): redirected(h) for n, h in headers.items()}, plain(path)


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def _fetch(what: str, program: Any) -> bytes:
    [size] = _call(f"nvrtcGet{what}Size", program)
    data = bytearray(size)
    if size:
        _call(f"nvrtcGet{what}", program, data)
    return bytes(data)


def _call(name: str, *arguments: Any) -> list[Any]:
    from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, name)(*arguments)
    if status:
        raise DeviceError(f"{name} failed with {status.name}", name, int(status))
    return list(results)
