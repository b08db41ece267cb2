"""Compiler options, with macros and include folders told from the rest."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from saferes.errors import ArgumentError
from saferes.source.signature import Request

_WITH_VALUE = re.compile(
    r"(-[DUI]|--define-macro|--undefine-macro|--include-path)[=\s]?\s*(.*)", re.DOTALL
)
_SHORT = {"--define-macro": "-D", "--undefine-macro": "-U", "--include-path": "-I"}
_MACRO = re.compile(r"([A-Za-z_]\w*(?:\([\w\s,.]*\))?)(?:=(.*))?")
# These hand their value to another tool, and the next ones take a path. Values are kept whole.
_FOR_A_TOOL = re.compile(
    r"-X(?:compiler|ptxas|nvlink|linker|cudafe|cicc)|--(?:compiler|ptxas|nvlink|linker)-options"
)
_WITH_PATH = re.compile(
    r"-(?:include|isystem|ccbin|L|-pre-include|-system-include|-compiler-bindir|-library-path)"
)
_FOR_THE_HOST = re.compile(r"""(?:-Xcompiler|--compiler-options)=[^"']*""")
_TWO_WORDS = re.compile(r"-[\w-]+\s|\S+\s+-")
_SEVERAL = re.compile(r"\s(?:-[DUIOw]|--[a-z]|-[a-z]{2,}[-=_]|-W[a-z]|-lineinfo|-g(?!\S))")
_FORCED = "PYOPENCL_BUILD_OPTIONS"


@dataclass(frozen=True)
class CompilerOptions:
    directives: str  # `-D` and `-U` as lines of source, where spaces need no quoting.
    own_dirs: tuple[str, ...]  # Of the source files. Like the next, they are absolute.
    given_dirs: tuple[str, ...]
    flags: tuple[str, ...]
    driver_flags: tuple[str, ...] = ()  # From the environment, for an OpenCL driver only.

    @property
    def include_dirs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.own_dirs + self.given_dirs))


def parse_options(request: Request) -> CompilerOptions:
    """For OpenCL C, with what pyopencl adds to each build: its headers, and its variable."""
    own = [os.path.dirname(name) for name, _ in request.sources if not name.startswith("<")]
    directives, folders, flags = _sorted(request.options)
    folders = [*request.include_dirs, *folders]
    driver_flags: list[str] = []
    if request.language == "opencl":
        try:
            forced, forced_folders, driver_flags = _sorted(os.environ.get(_FORCED, "").split())
        except ArgumentError as error:
            raise ArgumentError(f"in the environment variable {_FORCED}, {error}") from None
        directives += forced
        folders += [*_pyopencl_headers(), *forced_folders]
    own_dirs, given_dirs = (tuple(map(os.path.abspath, some)) for some in (own, folders))
    return CompilerOptions(directives, own_dirs, given_dirs, tuple(flags), tuple(driver_flags))


def split_options(options: str) -> list[str]:
    """As a shell would. On Windows a backslash belongs to a path, unless a double quote follows."""
    escaped = options
    if os.name == "nt":
        escaped = re.sub(r"""('[^']*'|\\")|\\""", lambda match: match[1] or r"\\", options)
    try:
        return shlex.split(escaped)
    except ValueError as error:
        raise ArgumentError(f"cannot split the options {options!r}: {error}") from None


@cache
def _pyopencl_headers() -> list[str]:
    """Found without importing pyopencl, which a session on CUDA does not need."""
    spec = find_spec("pyopencl")
    packages = spec.submodule_search_locations if spec else None
    return [os.path.join(package, "cl") for package in packages or ()]


def _sorted(options: Sequence[str]) -> tuple[str, list[str], list[str]]:
    """Macros as directives, folders, and the other flags.

    Takes `-DN=4`, `-D N=4` and `-D`, `N=4` alike, and several options in one string.
    """
    directives: list[str] = []
    folders: list[str] = []
    flags: list[str] = []
    words = _words(options)
    for word in words:
        if _FOR_A_TOOL.fullmatch(word):
            flags.append(f"{word}={_unquoted(_value(word, words))}")
        elif _WITH_PATH.fullmatch(word):
            flags += word, _unquoted(_value(word, words))
        elif match := _WITH_VALUE.fullmatch(word):
            flag, value = _SHORT.get(match[1], match[1]), match[2] or _value(word, words)
            if flag == "-I":
                folders.append(_unquoted(value))
            else:
                directives.append(_directive(flag, value))
        elif word:
            flags.append(word)
    return "".join(directives), folders, flags


def _value(option: str, words: Iterator[str]) -> str:
    if value := next(words, ""):
        return value
    raise ArgumentError(f"the option {option} needs a value")


def _unquoted(value: str) -> str:
    return value.strip("\"'")


def _words(options: Sequence[str]) -> Iterator[str]:
    last = ""
    for option in options:
        if not isinstance(option, str) or "\0" in option:
            raise ArgumentError(f"a compiler option must be text such as '-DN=4', not {option!r}")
        is_path = _WITH_PATH.fullmatch(last) or last == "-I"
        words = [option] if is_path or _FOR_A_TOOL.fullmatch(last) else _split(option.strip())
        yield from words
        last = words[-1]


def _split(option: str) -> list[str]:
    if _FOR_THE_HOST.fullmatch(option):
        return [option]
    if _SEVERAL.search(option):
        return split_options(option)
    is_two = _TWO_WORDS.match(option) and not _WITH_VALUE.fullmatch(option)
    return option.split(None, 1) if is_two else [option]


def _directive(flag: str, value: str) -> str:
    match = _MACRO.fullmatch(value)
    if not match or value.endswith("\\") or "/*" in value or "\r" in value:
        raise ArgumentError(
            f"the option {flag + value!r} is not of the form {flag}NAME or -DNAME=value, "
            "on one line and without comments"
        )
    name, body = match[1], "1" if match[2] is None else match[2]
    undefine = f"#undef {name.partition('(')[0]}\n"
    return undefine if flag == "-U" else f"{undefine}#define {name} {body}\n"
