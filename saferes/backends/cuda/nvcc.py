"""Finds and runs the installed nvcc.

nvcc pastes its arguments into shell commands, and escapes them badly. So it runs in a folder of its
own, on files with plain names. The user's folders and macros reach its preprocessor through files,
and other options must hold nothing that a shell would act on.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from saferes.backends.cuda.output import Output
from saferes.errors import ArgumentError, CompileError, UnsupportedError

_STEM = "saferes_program"
_PLAIN = re.compile(r"[\w @%+=:,./-]*")
_OPTIONS_FILE = re.compile(r"(?:^|[ ,=])(?:@|--?(?:options-file|optf)\b)")
_ENTERED = re.compile(rb'^# 1 "(/.*)" 1\b', re.MULTILINE)  # The preprocessor opens a header.
_VARIABLES = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
)
_MISSING = (
    'compiler="nvcc" needs NVIDIA\'s nvcc, and there is none on PATH, in this environment or under '
    'CUDA_HOME. For CUDA 13, run `pip install "cuda-toolkit[nvcc,nvvm,crt,cccl]"` and start '
    "Python again. Or install the CUDA toolkit, with its bin folder on PATH. nvcc also needs g++."
)
_NOT_ON_WINDOWS = (
    'compiler="nvcc" does not work on Windows. Leave it out to use NVRTC, or run `nvcc -ptx` '
    "yourself and give the file to s.load()."
)


class Preprocessed(NamedTuple):
    """What the preprocessor made of a source."""

    digest: str
    paths: frozenset[str]  # Of the headers.


def find_nvcc() -> str | None:
    from cuda.pathfinder import find_nvidia_binary_utility

    found: str | None = shutil.which("nvcc") or find_nvidia_binary_utility("nvcc")
    return found or shutil.which("/usr/local/cuda/bin/nvcc")


class Nvcc:
    """A `CompileError` from its methods carries the raw log."""

    def __init__(self) -> None:
        if os.name == "nt":  # It is given options for g++, and there it runs MSVC.
            raise UnsupportedError(_NOT_ON_WINDOWS)
        if (path := find_nvcc()) is None:
            raise UnsupportedError(_MISSING)
        self.path = os.path.abspath(path)
        try:
            version, archs = self._run(["--version"]), self._run(["--list-gpu-arch"])
        except (OSError, CompileError) as error:
            raise UnsupportedError(f"{self.path} does not run: {error}") from None
        self.known_archs = [int(number) for number in re.findall(r"compute_(\d+)", archs)]
        self.identity = repr((self.path, version, [os.environ.get(name) for name in _VARIABLES]))

    def compile(
        self, text: str, directives: str, search: Sequence[str], flags: Sequence[str], target: str
    ) -> Output:
        """`directives` come before all else, as `-D` does. `search` is for the preprocessor."""
        form = "cubin" if target.startswith("sm") else "ptx"
        given = [f"-{form}", f"-arch={target}", "--keep"]
        log, (binary, ptx) = self._make(text, directives, search, flags, given, (form, "ptx"))
        return Output(binary + b"\0" * (form == "ptx"), ptx.decode(errors="replace"), log=log)

    def read(
        self, text: str, directives: str, search: Sequence[str], flags: Sequence[str], target: str
    ) -> Preprocessed:
        """Preprocess what `compile` would. The digest covers the macros too, and not the clock."""
        given = ["-E", f"-arch={target}", f"-o={_STEM}.ii", "-Xcompiler=-dD,-fno-working-directory"]
        _, [data] = self._make(
            text, directives, search, flags, given, ["ii"], SOURCE_DATE_EPOCH="0"
        )
        paths = frozenset(os.fsdecode(_unescaped(path)) for path in _ENTERED.findall(data))
        return Preprocessed(hashlib.sha256(data).hexdigest(), paths)

    def _make(
        self,
        text: str,
        directives: str,
        search: Sequence[str],
        flags: Sequence[str],
        given: Sequence[str],
        suffixes: Sequence[str],
        **variables: str,
    ) -> tuple[str, list[bytes]]:
        """The log, and the file with each of `suffixes`."""
        for flag in flags:
            _require_plain(flag)
        words = ["-include", f"{_STEM}.h", *search]
        listed = "\n".join(re.sub(r"""([\s'"\\])""", r"\\\1", word) for word in words)
        with _workplace() as place:
            (place / f"{_STEM}.cu").write_text(text, "utf-8", "surrogateescape")
            os.utime(place / f"{_STEM}.cu", (0, 0))  # For __TIMESTAMP__.
            (place / f"{_STEM}.h").write_text(directives, "utf-8", "surrogateescape")
            (place / "options").write_bytes(os.fsencode(listed))
            arguments = [*given, "-Xcompiler=@options", f"{_STEM}.cu", *flags]
            log = self._run(arguments, place, **variables)
            try:
                return log, [(place / f"{_STEM}.{suffix}").read_bytes() for suffix in suffixes]
            except FileNotFoundError:
                raise ArgumentError(
                    f"the options {list(flags)} make nvcc give no code that can run"
                ) from None

    def link(self, binaries: dict[str, bytes], target: str, device_runtime: bool) -> Output:
        with _workplace() as place:
            for name, binary in binaries.items():
                (place / name).write_bytes(binary[:-1] if name.endswith(".ptx") else binary)
            # The nvcc from pip looks for the device runtime in lib64, and has it in lib.
            (place / "lib").symlink_to(Path(self.path).resolve().parent.parent / "lib")
            runtime = f"--cudadevrt={'static' if device_runtime else 'none'}"
            given = ["-dlink", "-cubin", "-rdc=true", f"-arch={target}", runtime, "-Llib"]
            self._run([*given, "-o=linked", *binaries], place)
            return Output((place / "linked").read_bytes())

    def _run(self, arguments: Sequence[str], place: Path | None = None, **variables: str) -> str:
        result = subprocess.run(
            [self.path, *arguments],
            cwd=place,
            env={**os.environ, "TMPDIR": ".", **variables} if place else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if result.returncode:
            log = result.stdout.strip() or f"nvcc ended with status {result.returncode}"
            raise CompileError(log, log)
        return result.stdout


def _require_plain(flag: str) -> None:
    if _OPTIONS_FILE.search(flag):
        raise ArgumentError(
            f"the option {flag!r} names a file of options, which saferes cannot check or follow. "
            "Give its contents in options=."
        )
    if not _PLAIN.fullmatch(flag):
        raise ArgumentError(
            f"nvcc would hand the option {flag!r} to a shell. Only -D, -U, -I and "
            "include_dirs= may hold other characters than letters, digits, spaces and @%+=:,./_-"
        )


@contextmanager
def _workplace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="saferes-") as root:
        # Deep, so that `#include "../x.h"` finds nothing in the folder that everyone shares.
        place = Path(root, *"_" * 8)
        place.mkdir(parents=True)
        yield place


def _unescaped(path: bytes) -> bytes:
    return path.decode("unicode_escape").encode("latin-1")
