"""Reads a user's source, and tells which language it is in."""

from __future__ import annotations

import codecs
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from saferes.errors import ArgumentError
from saferes.source.tokens import code_only
from saferes.structs.ctype import Dialect

MAX_SOURCE_BYTES = 16 * 2**20

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_SUFFIXES: dict[str, Dialect] = {".cl": "opencl", ".clh": "opencl", ".cu": "cuda", ".cuh": "cuda"}
_FILE_NAME = re.compile(
    r"[^\n;{}#]{1,4096}\.(?:cl|clh|ocl|cu|cuh|c|cc|cpp|h|hpp|ptx|cubin|bin|txt)"
)
# From the surest sign to the weakest.
_SIGNS: tuple[dict[Dialect, re.Pattern[str]], ...] = (
    {
        "opencl": re.compile(
            r"\b__kernel\b|\bkernel\s+(?:void|__attribute__)\b|\bvoid\s+kernel\s+\w"
            r"|\bdefine[ \t]+\w+[ \t]+kernel[ \t]*\n"
        ),
        "cuda": re.compile(r"\b__global__\b"),
    },
    {
        "opencl": re.compile(r"\b(?:__global|__local|__constant|get_(?:global|local|group)_id)\b"),
        "cuda": re.compile(r"\b(?:__device__|__shared__|__constant__|threadIdx|blockIdx)\b"),
    },
)
_DEFINED_NAME = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)


def detect_language(text: str, filename: str = "") -> Dialect | None:
    """The language of `text`, or None if it shows signs of neither or of both."""
    code = code_only(text)
    # Source that defines `__kernel` or `__global__` for itself is not written for that compiler.
    for name in {"__kernel", "__global__"}.intersection(_DEFINED_NAME.findall(code)):
        code = re.sub(rf"\b{name}\b", " ", code)
    by_suffix = _SUFFIXES.get(os.path.splitext(filename)[1].lower())
    for signs in _SIGNS:
        found = [dialect for dialect, sign in signs.items() if sign.search(code)]
        if len(found) == 1:
            return found[0]
        if found or by_suffix:
            return by_suffix
    return None


def common_language(sources: Sequence[tuple[str, str]]) -> Dialect | None:
    """The language of those that show one. Each is a name and a text."""
    found = {language: name for name, text in sources if (language := detect_language(text, name))}
    if len(found) > 1:
        raise ArgumentError(
            f"{found['opencl']} is OpenCL C and {found['cuda']} is CUDA C++, but a program has one "
            "language. Give the CUDA C++ as cuda=, or make two programs."
        )
    return next(iter(found), None)


def read_sources(given: object) -> list[tuple[str, str]]:
    """The name and the text of one source, or of each in a list."""
    listed = given if isinstance(given, list | tuple) else [given]
    if not listed:
        raise ArgumentError("the list of sources is empty")
    sources = []
    for place, source in enumerate(listed, 1):
        numbered = isinstance(source, str | bytes) and len(listed) > 1
        is_blank = isinstance(source, str | bytes) and not source.strip()
        text, name = ("", "") if numbered and is_blank else read_source(source)
        sources.append((f"<source {place}>" if numbered else name, text))
    if len(listed) > 1 and not any(text.strip() for _, text in sources):
        raise ArgumentError("every source in the list is empty")
    files = [os.path.realpath(source) for source in listed if isinstance(source, os.PathLike)]
    if twice := [file for file, count in Counter(files).items() if count > 1]:
        raise ArgumentError(f"{twice[0]} is listed twice among the sources; list it once")
    return sources


def require_no_file_name(text: str, what: str) -> None:
    name = text.strip()
    if _FILE_NAME.fullmatch(name) or ("\n" not in name and os.path.isfile(name)):
        raise ArgumentError(
            f"{what} {name!r} looks like a file name, but a str is taken as the text itself. "
            f"Pass pathlib.Path({name!r})."
        )


def read_source(source: object) -> tuple[str, str]:
    """The text, with plain newlines, and the name to show for it in messages."""
    if isinstance(source, os.PathLike):
        filename = os.fsdecode(source)
        return read_file(filename), filename
    if isinstance(source, bytes):
        source = _decoded(source, "the source")
    if not isinstance(source, str):
        raise ArgumentError(
            f"source must be text or a pathlib.Path, not {type(source).__name__}. "
            "Several go in a list. Compiled code goes to load()."
        )
    _require_small(len(source), "the source")
    require_no_file_name(source, "the source")
    if not source.strip():
        raise ArgumentError("the source is empty")
    data = source.encode(errors="replace")
    _require_small(len(data), "the source")
    return _clean(data.decode(), "the source"), "<source>"


def read_file(path: str) -> str:
    """A source file or header as text."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ArgumentError(
            f"cannot read the source file {os.path.abspath(path)}: {reason}"
        ) from None
    return _decoded(data, path)


def _decoded(data: bytes, what: str) -> str:
    _require_small(len(data), what)
    wide = data.startswith(_UTF16_MARKS)
    try:
        text = data.decode("utf-16" if wide else "utf-8")
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    return _clean(text, what)


def is_utf16(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(2) in _UTF16_MARKS
    return False


def _require_small(size: int, what: str) -> None:
    if size > MAX_SOURCE_BYTES:
        raise ArgumentError(
            f"{what} is larger than the limit of {MAX_SOURCE_BYTES // 2**20} MiB. "
            "Split it into several programs, and pass large tables as buffers."
        )


def _clean(text: str, what: str) -> str:
    if "\0" in text:
        raise ArgumentError(
            f"{what} holds a NUL character, so it is not source text. Compiled code goes to load()."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
