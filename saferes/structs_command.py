"""`saferes structs`, which prints the types of a source file as Python classes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from saferes.errors import ArgumentError, CompileError, Error, UnsupportedError

if TYPE_CHECKING:
    from saferes.source.build import Build

_FLAGS = {  # For the advice in errors, which is written for Python.
    "compiler=": "--compiler",
    "backend=": "--backend",
    "include_dirs=": "-I",
    "options=": "--option=OPTION",
    "lengths=": "--length",
    "tags=": "--tag",
}
_CPP_SUFFIXES = (".hpp", ".hh", ".hxx", ".cpp", ".cc", ".cxx")
_ANY_ARCH = 80  # Layouts are the same on every GPU, and each supported compiler knows this one.


def _length(text: str) -> tuple[str, tuple[str, ...]]:
    field, _, levels = text.partition("=")
    if not (field and levels):
        raise argparse.ArgumentTypeError(f"needs a form such as data=n, not {text!r}")
    return field.strip(), tuple(levels.split(","))


def _tag(text: str) -> tuple[str, tuple[str, list[str]]]:
    field, _, rest = text.partition("=")
    teller, _, types = rest.partition(":")
    if not (field and teller and types):
        raise argparse.ArgumentTypeError(f"needs a form such as shape=kind:Ball,Box, not {text!r}")
    names = [""]
    for part in types.split(","):  # A comma between angle brackets is part of a name.
        if names[-1].count("<") > names[-1].count(">"):
            names[-1] += f",{part}"
        else:
            names.append(part.strip())
    return field.strip(), (teller.strip(), names[1:])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a header or a source; it needs no kernel")
    add("names", nargs="*", metavar="NAME", help="the types to print; without any, all of them")
    add("--backend", choices=("cuda", "opencl"), help="whose layout; CUDA's needs no GPU")
    add("--compiler", choices=("nvrtc", "nvcc"), help="on CUDA; nvcc takes host code too")
    for flag, kind, metavar, text in (
        ("--length", _length, "FIELD=COUNT", "as lengths=, with commas between levels"),
        ("--tag", _tag, "FIELD=TAG:A,B", "as tags="),
        ("-I", str, "FOLDER", "where to look for headers"),
        ("-D", str, "NAME[=VALUE]", "a macro"),
        ("--option", str, "OPTION", "for the compiler, as in --option=-std=c++20"),
    ):
        add(flag, type=kind, action="append", default=[], metavar=metavar, help=text)


@contextmanager
def _built(given: argparse.Namespace) -> Iterator[Build]:
    from saferes import gpu
    from saferes.runtime.launch.program import request_for
    from saferes.source.dialect import detect_language, read_source
    from saferes.structs.ctype import Target

    options = [*(f"-D{macro}" for macro in given.D), *given.option]
    if given.compiler and given.backend == "opencl":
        raise ArgumentError("--compiler chooses one of CUDA's. Drop it, or --backend opencl.")
    text, name = read_source(given.file)
    source = given.file if given.file.is_file() else text  # A pipe can be read only once.
    is_cpp = given.file.suffix.lower() in _CPP_SUFFIXES
    language = detect_language(text, name) or ("cuda" if is_cpp else None)
    is_cuda = given.compiler or language == "cuda"
    backend: Any = given.backend or ("cuda" if is_cuda else None)
    try:
        session = gpu.session(backend=backend)
    except gpu.NoDeviceError:
        if backend != "cuda":
            raise
        session = None
    if session is not None and not (device := session.device).has_compiler:
        session.release()
        session = None
        if device.backend != "cuda":
            raise UnsupportedError(
                f"{device} has no compiler to lay the types out. Use --backend cuda, which needs "
                "no GPU, or choose another device with SAFERES_DEVICE."
            )
    if session is None:
        rest = None, None, (), options, given.I, given.compiler
        request = request_for(Target("cuda"), source, *rest)
        try:
            from saferes.backends.cuda.compiler import CudaBuild, nvrtc_problem
        except ImportError as error:
            raise UnsupportedError(f'{error}. Run: pip install "saferes[cuda]"') from None
        if request.compiler == "nvrtc" and (problem := nvrtc_problem()):
            raise UnsupportedError(problem)
        yield CudaBuild(request, _ANY_ARCH)
        return
    with session as s:
        try:
            program = s.program(
                source, options=options, include_dirs=given.I, compiler=given.compiler
            )
        except CompileError as error:
            if s.backend != "opencl" or language == "opencl":
                raise
            advice = (
                "It was compiled as OpenCL C. For C++, or for headers such as <stdint.h>, "
                "use --backend cuda, which needs no GPU."
            )
            raise CompileError(f"{error}\n{advice}", error.log) from None
        yield program._module().build


def run(given: argparse.Namespace) -> int:
    from saferes.source.program_types import ProgramTypes
    from saferes.structs.python_names import comment

    try:
        with _built(given) as build:
            lengths, tags = dict(given.length), dict(given.tag)
            text, refusals = ProgramTypes().text(build, given.names, lengths, tags)
    except Error as error:
        print(f"saferes structs: {error}", file=sys.stderr)
        for keyword, flag in _FLAGS.items():
            if keyword in str(error):
                print(f"For this command, {keyword} is {flag}.", file=sys.stderr)
        return 1
    for reason in refusals:
        print(f"saferes structs: left out: {reason}", file=sys.stderr)
    if "\nclass " not in text:
        print(
            f"saferes structs: no struct, union or enum to print in {given.file}", file=sys.stderr
        )
        return 1
    heading = comment(f"Written by `saferes structs` from {given.file.name}.")
    sys.stdout.buffer.write(f"{heading}\n\n{text}".encode())  # Python source is UTF-8 everywhere.
    return 0
