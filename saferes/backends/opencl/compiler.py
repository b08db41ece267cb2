"""Builds OpenCL programs, and says what their kernels take.

The driver names a parameter's type as it was written. What a typedef or a struct stands for is read
from the source, and assertions in the same compile make the compiler confirm that reading. What
cannot be read is put to the compiler as a question.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from hashlib import sha256
from uuid import uuid4

from saferes.backends.opencl.api import OCLGRIND, platform_of
from saferes.backends.opencl.declared_types import ConfirmedTypes
from saferes.backends.opencl.device_macros import DeviceMacros
from saferes.backends.opencl.image_parameters import object_parameter
from saferes.backends.opencl.program import ArgumentInfo, KernelInfo, NativeProgram
from saferes.backends.opencl.questions import Questions
from saferes.errors import CompileError, LayoutError, UnsupportedError
from saferes.source.confirmation import assertions
from saferes.source.declared import TypeSource, typedefs_in, without_source
from saferes.source.includes import reachable_headers
from saferes.source.layouts import first_plain_pointer, for_record, require_same_layout
from saferes.source.logs import compile_error, warnings
from saferes.source.lookup import not_found
from saferes.source.options import parse_options
from saferes.source.outline import NEEDS_BLOCK, DeclaredParameter, Outline
from saferes.source.preprocessor import Preprocessor
from saferes.source.scalars import built_in_type
from saferes.source.signature import Parameter, Request, Signature
from saferes.source.tokens import Token, code_only, joined, line_directive
from saferes.structs.ctype import CType, Dialect, Opaque, Pointer, Struct, contains_pointers

_ARG_INFO = "-cl-kernel-arg-info"
# Some compilers count their warnings on stderr, even under `-w`.
_QUIET = '#pragma clang diagnostic ignored "-Weverything"\n'
_FOR_OCLGRIND = "#define PYOPENCL_USING_OCLGRIND 1\n"  # pyopencl's headers look for it.
_RENAMED = "_cl_"  # PoCL puts this before any name that is also a built-in function's.
# PoCL crashes on a damaged binary of its own, so those get a checksum in front.
_POCL_BINARY, _SEAL = b"poclbin", b"saferes\0"
_MISSING_HEADER = (
    "If the header is your own, name its folder in include_dirs=. OpenCL C has none of the C "
    "library's, so put those under `#ifndef __OPENCL_VERSION__`."
)


class OpenCLBuild(TypeSource):
    """A built program. `context` and `device` are raw handles that the caller keeps alive."""

    language: Dialect = "opencl"

    def __init__(
        self, context: int, device: int, request: Request, *, real_pointers: bool = True
    ) -> None:
        if request.language == "cuda":
            raise CompileError(
                f"{request.filename} is CUDA C++, and this session is on OpenCL. Open it with "
                'backend="cuda", or give OpenCL C as the source and this text as cuda=.'
            )
        self._start(context, device, real_pointers)
        try:
            self._compile(context, device, request)
            self._list_kernels()
        except BaseException:
            self.close()
            raise

    @classmethod
    def from_binary(
        cls, context: int, device: int, binary: bytes, *, real_pointers: bool = True
    ) -> OpenCLBuild:
        build = cls.__new__(cls)
        build._start(context, device, real_pointers)
        try:
            image = _unsealed(binary)
            if build._platform == "rusticl" and not _is_whole_rusticl_binary(image):
                image = b""
            log = build._program.load(image, _ARG_INFO) if image else "it is empty or damaged"
            if log is not None:
                raise CompileError(
                    f"the device refused the binary: {log}\nA binary runs only on the kind of "
                    "device and driver that made it; source goes to program().",
                    log,
                )
            build._list_kernels()
        except BaseException:
            build.close()
            raise
        return build

    def _start(self, context: int, device: int, real_pointers: bool) -> None:
        self._program = NativeProgram(context, device)
        self._platform = platform_of(device)
        self._real_pointers = real_pointers
        self._questions: Questions | None = None  # Where there is source.
        self._outline: Outline | None = None
        self._types: ConfirmedTypes | None = None
        self._warnings: Callable[[], str] = str
        self._confirmed = False
        self._mentions_groups = False  # For kernels that are not in the outline.
        self._signatures: dict[str, Signature] = {}

    def _compile(self, context: int, device: int, request: Request) -> None:
        options = parse_options(request)
        given = options.flags + options.driver_flags
        flags = " ".join(given)
        head = line_directive(1, "<structs>") + request.declarations + "\n"
        head += line_directive(1, "<options>") + options.directives
        head += _FOR_OCLGRIND if self._platform == OCLGRIND else ""
        # Drivers look in the working folder too, and would find a header that was never read here.
        folders = (*options.include_dirs, os.curdir)
        preprocessor = Preprocessor(folders, DeviceMacros(context, device, flags).value)
        # Headers are pasted in already, unless the compiler takes another branch than foreseen.
        flags += "".join(f" -I {path}" for path in options.include_dirs if " " not in path)
        quiet = "" if "-Werror" in given else _QUIET
        echo = _as_comments(request.text) if self._platform == OCLGRIND else ""
        start = echo + quiet + head
        text, checks, advice = start + joined(*request.sources), "", ""
        try:
            _, *pasted = _feed_all(preprocessor, [("<structs>", head), *request.sources])
            text = start + joined(*pasted)
            self._outline = _read(preprocessor.tokens, Questions(context, device, text, flags))
            words = {token.text for token in preprocessor.tokens}
            checks = assertions(self._outline, preprocessor.macros.defined)
        except (CompileError, RecursionError) as error:  # The compiler is the judge.
            advice = _MISSING_HEADER if "include_dirs" in str(error) else ""
            texts = [text]
            for name, source in request.sources:
                texts += reachable_headers(source, name, folders)[0].values()
            words = set(re.findall(r"\w+", code_only("\n".join(texts))))
        self._mentions_groups = any(map(NEEDS_BLOCK.fullmatch, words))
        self._questions = Questions(context, device, text, flags)
        declared = self._outline.types.declared if self._outline else {}
        self._types = ConfirmedTypes(declared, self._questions, set(preprocessor.macros.defined))
        log = self._attempt(text + checks, flags)
        self._confirmed = log is None
        if log is not None and checks and re.search(r"saferes[_>]", log):
            log = self._attempt(text, flags)
        if log is not None:
            raise compile_error(request, log, text, advice)
        aloud = text.removeprefix(echo + quiet)
        self._warnings = cache(partial(_warnings, context, device, request, aloud, flags))

    def _attempt(self, text: str, flags: str) -> str | None:
        """The compiler's log, if it refuses."""
        log = self._program.compile(text, f"{_ARG_INFO} {flags}")
        if log and "ptxas" in log and "Parsing error" in log:
            # NVIDIA may fail to assemble its own argument records. The outline can stand in.
            return self._program.compile(text, flags)
        return log

    def _list_kernels(self) -> None:
        declared = self._outline.kernels if self._outline else {}
        self._symbols = {
            symbol if symbol in declared else symbol.removeprefix(_RENAMED): symbol
            for symbol in self._program.kernel_names()
        }

    @property
    def handle(self) -> int:
        return self._program.handle

    def binary(self) -> bytes:
        image = self._program.binary()
        return _SEAL + sha256(image).digest() + image if image.startswith(_POCL_BINARY) else image

    def close(self) -> None:
        self._program.close()

    def names(self) -> list[str]:
        return list(self._symbols)

    def log(self) -> str:
        return self._warnings()

    def type_names(self) -> list[str]:
        return self._outline.type_names() if self._outline else []

    def typedefs(self) -> dict[str, str]:
        return typedefs_in(self._outline.types.declared) if self._outline else {}

    def declared_types(self, names: Sequence[str]) -> dict[str, CType]:
        if self._types is None:
            raise without_source()
        return self._types.read(names)

    def signature(self, name: str) -> Signature:
        """Its `name` is the one that `clCreateKernel` takes."""
        if name not in self._symbols.values():
            if name not in self._symbols:
                raise not_found("kernel", name, self.names())
            name = self._symbols[name]
        if name not in self._signatures:
            self._signatures[name] = self._signature(name, self._program.describe(name))
        return self._signatures[name]

    def _signature(self, symbol: str, info: KernelInfo) -> Signature:
        name = next(name for name, known in self._symbols.items() if known == symbol)
        function = self._outline.kernels.get(name) if self._outline else None
        arguments: tuple[DeclaredParameter | None, ...] = (None,) * len(info.arguments)
        if function and len(function.arguments) == len(arguments):
            arguments = function.arguments
        parameters = tuple(
            self._parameter(name, index, told, read)
            for index, (told, read) in enumerate(zip(info.arguments, arguments, strict=True))
        )
        if self._outline and function:
            needs_block = self._outline.needs_block(name)
        else:
            needs_block = self._mentions_groups or info.local_bytes > 1  # NVIDIA counts 1 for none.
        needs_block |= any(parameter.kind == "local" for parameter in parameters)
        return Signature(symbol, parameters, True, needs_block, info.required_block)

    def _parameter(
        self, kernel: str, index: int, told: ArgumentInfo | None, read: DeclaredParameter | None
    ) -> Parameter:
        parameter = _from_driver(index, told)
        spelling = read.spelling if read else parameter.spelling
        name = read.name if read else parameter.name
        about = f"parameter '{name}' of kernel '{kernel}'"
        if found := object_parameter(about, name, told, read, self._platform):
            if read and self._outline and found.kind == "image":
                return replace(found, takes_floats=self._outline.takes_floats(kernel, name))
            return found
        if read and not _is_unknown(parameter.type):
            return replace(parameter, name=read.name, spelling=spelling)
        if not (self._questions and _is_unknown(parameter.type)):
            return parameter
        if read and self._confirmed:
            as_read = read.parameter()
            if not (_is_unknown(as_read.type) or _is_unread(as_read.type)):
                return as_read
        if told and (ctype := self._questions.number_type(_element(told))):
            kind = "value" if told.space == "private" else parameter.kind
            return replace(parameter, kind=kind, type=ctype)
        raise UnsupportedError(
            f"saferes cannot work out the type {spelling} of {about}, so it cannot check "
            "arguments for it. Declare it with plain C types, or take it as `__global void *`."
        )

    def require_layout(self, kernel: str, parameter: Parameter, given: Struct) -> None:
        declared = parameter.type
        if not isinstance(declared, Struct):
            return
        holds_offsets = not self._real_pointers and contains_pointers(given)
        if holds_offsets and (path := first_plain_pointer(declared)):
            raise LayoutError(
                f"{path}, which parameter '{parameter.name}' of kernel '{kernel}' reaches, is a "
                "plain pointer, but this device has no shared virtual memory, so structs hold "
                "offsets. Let structs=[...] declare the struct, and follow its pointers with "
                "SR_PTR()."
            )
        require_same_layout(for_record(parameter, given), given, kernel, parameter.name)


def _warnings(context: int, device: int, request: Request, text: str, flags: str) -> str:
    """The program itself was built with warnings off, so this is another compile."""
    program = NativeProgram(context, device)
    try:
        # A driver that finds the text in its cache may have kept no log.
        program.compile(f"{text}// {uuid4()}\n", flags)
        return warnings(request, program.log(), text)
    finally:
        program.close()


def _as_comments(source: str) -> str:
    """Oclgrind takes a line's number from `#line`, but quotes that line of the whole text."""
    return "".join(f"// {' '.join(line.split())}\n" for line in source.split("\n")) + "\n"


def _feed_all(preprocessor: Preprocessor, sources: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each with its headers pasted in. Those after a mistake are still held to the limits."""
    pasted, mistakes = [], []
    for name, source in sources:
        try:
            pasted.append((name, preprocessor.feed(source, name)))
        except CompileError as mistake:
            mistakes.append(mistake)
    if mistakes:
        raise mistakes[0]
    return pasted


def _read(tokens: Sequence[Token], questions: Questions) -> Outline:
    """A first reading finds the constants that only the compiler can work out. Few have any."""
    hard: dict[str, int] = {}
    outline = Outline(tokens, lambda expression: hard.setdefault(expression, 1))
    return Outline(tokens, questions.values(list(hard)).get) if hard else outline


def _element(told: ArgumentInfo) -> str:
    """A spelling of the type that a parameter holds or points to."""
    if told.space == "private":
        return told.type_name
    return f"__typeof__(**({told.type_name} *)0)"


def _unsealed(binary: bytes) -> bytes:
    """The driver's own bytes, or none if their checksum is wrong."""
    if not binary.startswith(_SEAL):
        return binary
    start = len(_SEAL) + sha256().digest_size
    return binary[start:] if sha256(binary[start:]).digest() == binary[len(_SEAL) : start] else b""


def _is_whole_rusticl_binary(image: bytes) -> bool:
    """Until rusticl gave its format a name, it aborted at a wrong version or length."""
    old_head = (1).to_bytes(4, "little") + max(0, len(image) - 12).to_bytes(4, "little")
    return len(image) > 12 and image.startswith((b"rusticl\0", old_head))


def _from_driver(index: int, told: ArgumentInfo | None) -> Parameter:
    if told is None:
        return Parameter(f"argument {index + 1}", "an unknown type", "unknown", Opaque("unknown"))
    base, star, more = (part.strip() for part in told.type_name.partition("*"))
    ctype: CType = built_in_type(base, "opencl") or Opaque(base)
    if more:
        ctype = Opaque(told.type_name)
    name, spelling = told.name.removeprefix(_RENAMED), f"{base} {star}{more}".strip()
    if told.space == "private":
        return Parameter(name, spelling, "unknown" if _is_unknown(ctype) else "value", ctype)
    read_only = told.const or told.space == "constant"
    spelling = f"__{told.space} {'const ' if told.const else ''}{spelling}"
    return Parameter(
        name, spelling, "local" if told.space == "local" else "pointer", ctype, read_only
    )


def _is_unread(ctype: CType) -> bool:
    return isinstance(ctype, Struct) and ctype.flaw is not None


def _is_unknown(ctype: CType) -> bool:
    while isinstance(ctype, Pointer):
        ctype = ctype.target
    return isinstance(ctype, Opaque) and ctype.name != "void"
